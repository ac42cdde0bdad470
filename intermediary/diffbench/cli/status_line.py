"""Live progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from diffbench.cli.output import note, plain

# In a CI log, often enough to show that the job is alive.
_LOG_SECONDS = 10


@contextmanager
def status_line() -> Iterator[Callable[[str], None]]:
    """Yields the function that sets the line's text."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.live import Live
        from rich.spinner import Spinner
        from rich.text import Text

        spinner = Spinner("dots", "Working")
        console = Console(stderr=True, soft_wrap=True)
        # Lines printed meanwhile go above the status, unless they are bound for a file.
        with Live(spinner, console=console, transient=True, redirect_stdout=sys.stdout.isatty()):
            yield lambda text: spinner.update(text=Text(plain(text)))
        return
    last = time.monotonic()

    def log(text: str) -> None:
        nonlocal last
        if time.monotonic() - last > _LOG_SECONDS:
            last = time.monotonic()
            note(text)

    yield log
