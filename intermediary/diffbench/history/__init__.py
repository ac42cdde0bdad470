"""The store of runs, results and findings."""
