"""What `run` is made of: the evals chosen, their logs, their timings and their outcomes."""
