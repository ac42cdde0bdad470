"""The code blocks of a page under docs/, each with the output that the page shows after it."""

import doctest
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
_LISTING = re.compile(r"```(?:sh|python)\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def environment():
    """As in a shell whose virtual environment is active."""
    return os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}


@dataclass(frozen=True)
class Listing:
    code: str
    # Three dots stand for any text.
    output: str

    def check(self, folder, *interpreter):
        command = [*interpreter, self.code]
        done = subprocess.run(
            command, cwd=folder, env=environment(), capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, self.code + done.stderr
        flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        assert doctest.OutputChecker().check_output(self.output, done.stdout, flags), done.stdout


def listings(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return [Listing(*found) for found in _LISTING.findall(section)]
