"""Exit statuses. `run` has GradBench's instead."""

CLEAN = 0
FAULT = 1
BAD_INPUT = 2
BENCH_FAILED = 3
INTERRUPTED = 130

# GradBench's statuses for `error` and `interrupt`. To it, 2 means `undefined`.
OF_RUN = {BAD_INPUT: 1, BENCH_FAILED: 1, INTERRUPTED: 6}
