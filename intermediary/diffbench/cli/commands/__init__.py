"""One module for each command. Its `main` returns the exit status."""
