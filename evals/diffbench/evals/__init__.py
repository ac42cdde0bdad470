"""The jobs that a bench can run."""
