"""The baseline whose derivatives are written by hand."""
