"""Names that the terminal, the history and the pages must read alike."""

PEAK_MEMORY = "peak_memory"
# What tools call the work itself: GradBench's word, and a backend's.
MAIN_TIMINGS = ("evaluate", "run")
# GradBench's names for a function whose derivatives are the eval's other functions.
VALUE_FUNCTIONS = ("objective", "primal", "cost")
