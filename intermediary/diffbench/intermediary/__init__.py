"""Relays and times rounds, and starts the services of a local bench."""
