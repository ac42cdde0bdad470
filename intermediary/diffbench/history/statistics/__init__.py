"""Tells changes from noise. docs/alarms.md gives the method.

Import from the modules: `summary` needs only the standard library, and `changes` is slow to load.
"""
