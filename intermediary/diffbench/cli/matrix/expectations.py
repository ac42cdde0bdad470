"""The outcomes that `run --check` accepts, in the format of GradBench's `evals.txt`."""

from pathlib import Path

from diffbench.cli.matrix.logs import file_name
from diffbench.sdk.errors import BadInput
from diffbench.sdk.verdicts import SEVERITY, outcome_name


class Expectations:
    """One tool's. A line holds an eval and, unless it must succeed, outcomes joined by `+`."""

    def __init__(self, path: Path, tool: str) -> None:
        file = path / file_name(tool) / "evals.txt" if path.is_dir() else path
        try:
            lines = file.read_text("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise BadInput(f"{file} is not UTF-8 text") from None
        known = [outcome_name(outcome) for outcome in SEVERITY]
        self._accepted: dict[str, list[str]] = {}
        for number, line in enumerate(lines, 1):
            if not (words := line.partition("#")[0].replace("+", " ").split()):
                continue
            name, *outcomes = words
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
