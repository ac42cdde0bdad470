"""GradBench's twelve autodiff evals."""
