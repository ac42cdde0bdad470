"""Exit statuses. `run` has GradBench's instead."""

CLEAN = 0
FAULT = 1
BAD_INPUT = 2
BENCH_FAILED = 3
INTERRUPTED = 130
