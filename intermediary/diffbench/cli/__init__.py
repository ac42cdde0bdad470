"""The `diffbench` command: the only code that prints or exits."""
