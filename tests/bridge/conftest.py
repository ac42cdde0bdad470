import json
import shlex
import sys
from pathlib import Path

import pytest

RECITAL = Path(__file__).parents[1] / "planted" / "recital.py"


class Reciter:
    """A command that follows `steps`: a dict is written, and "<" reads a line."""

    def __init__(self, stem, steps):
        lines = (f"> {json.dumps(step)}" if isinstance(step, dict) else step for step in steps)
        stem.write_text("\n".join(lines))
        self._heard = stem.with_suffix(".heard")
        self.command = shlex.join(map(str, [sys.executable, RECITAL, stem, self._heard]))

    @property
    def heard(self):
        return list(map(json.loads, self._heard.read_text().splitlines()))

    @property
    def pid(self):
        return int(self._heard.with_suffix(".pid").read_text())


@pytest.fixture
def recite(tmp_path):
    return lambda name, *steps: Reciter(tmp_path / f"the {name}", steps)
