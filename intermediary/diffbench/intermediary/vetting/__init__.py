"""Checks a tool against what tool.proto promises, rule by rule."""
