"""The outcomes that `run --check` accepts, in the format of GradBench's `evals.txt`."""

from pathlib import Path

from diffbench.cli.matrix.logs import file_name
from diffbench.cli.word_lists import rows
from diffbench.sdk.errors import BadInput
from diffbench.sdk.verdicts import SEVERITY, outcome_name


class Expectations:
    """One tool's. A line holds an eval and, unless it must succeed, outcomes joined by `+`."""

    def __init__(self, path: Path, tool: str) -> None:
        file = path / file_name(tool) / "evals.txt" if path.is_dir() else path
        known = [outcome_name(outcome) for outcome in SEVERITY]
        self._accepted: dict[str, list[str]] = {}
        for number, (name, *rest) in rows(file):
            outcomes = " ".join(rest).replace("+", " ").split()
            if name in self._accepted:
                raise BadInput(f"{file}, line {number}: {name} is listed twice")
            for outcome in outcomes:
                if outcome not in known:
                    raise BadInput(
                        f"{file}, line {number}: {outcome!r} is not one of {', '.join(known)}"
                    )
            self._accepted[name] = outcomes or ["success"]

    def of(self, eval_name: str) -> list[str]:
        return self._accepted.get(eval_name, ["undefined"])
