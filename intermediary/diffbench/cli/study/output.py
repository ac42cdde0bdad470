"""What `generate`, `metrics` and `experiment` share in printing and saving."""

import os
from pathlib import Path

from diffbench.cli.output import say, say_table
from diffbench.graphs.metrics.tables import Table
from diffbench.sdk.errors import BadInput


def claim_folder(out: Path) -> None:
    """Before the work, and not after it. Results never mix with, or replace, other files."""
    if out.exists() and not out.is_dir():
        raise BadInput(f"{out} is a file; name a new folder with --out")
    out.mkdir(parents=True, exist_ok=True)
    if any(out.iterdir()):
        raise BadInput(f"{out} is not empty; name a new folder with --out")
    if not os.access(out, os.W_OK):
        raise BadInput(f"{out} is not a writable folder")


def show_table(table: Table) -> None:
    say(table.title)
    say_table(table.header, table.rows)
