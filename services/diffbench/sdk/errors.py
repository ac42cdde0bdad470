"""The two ways in which diffbench itself gives up. A tool's failure is data, never one of these."""


class BadInput(Exception):
    """The user's input or usage is at fault. The message is one line that names the cause."""


class BenchFailure(Exception):
    """One of diffbench's own services failed."""


def first_line(error: BaseException) -> str:
    """Libraries append dumps and stack traces to their messages; the first line is the cause."""
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
