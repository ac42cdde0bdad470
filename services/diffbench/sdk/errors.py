"""The two ways in which diffbench itself gives up. A tool's failure is data, never one of these."""


class BadInput(Exception):
    """The user's input or usage is at fault. The message is one line that names the cause."""


class NotFound(BadInput):
    """The user named something that the store does not have."""


class BenchFailure(Exception):
    """One of diffbench's own services failed."""


class Outage(BenchFailure):
    """An eval failed, or something was out of reach. That says nothing about any tool."""


def encodable(text: str) -> str:
    """Protobuf refuses a lone surrogate, which is how Python holds a byte that is not UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def first_line(error: BaseException) -> str:
    """Libraries append dumps and stack traces to their messages; the first line is the cause."""
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
