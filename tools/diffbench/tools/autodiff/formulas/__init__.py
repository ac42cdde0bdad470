"""The evals' functions, each written once for every array library."""
