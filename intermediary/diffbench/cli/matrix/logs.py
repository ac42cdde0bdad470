"""Where the logs of a matrix go."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from diffbench.cli.event_log import Log, event_log
from diffbench.intermediary.bridge.transcripts import CurrentTranscript, OriginalTranscript

_LONGEST_NAME = 100


def file_name(label: str) -> str:
    return re.sub(r"[^\w=,-]+", "_", label)[-_LONGEST_NAME:].strip("_") or "_"


class Logs:
    """One file holds any number of compact logs, but only one in GradBench's formats."""

    def __init__(self, path: Path | None, format_: str, pairs: int) -> None:
        self.are_whole = path is not None and format_ != "compact"
        self._path = path
        self._format = format_
        self._is_folder = path is not None and (path.is_dir() or (self.are_whole and pairs > 1))
        self._written: set[Path] = set()

    @contextmanager
    def open(self, eval_label: str, tool: str) -> Iterator[Log]:
        if (path := self._path) is None:
            yield lambda event: None
            return
        if self._is_folder:
            path = self._unused(path / file_name(eval_label), file_name(tool))
        is_begun = path in self._written
        self._written.add(path)
        if self.are_whole:
            kind = OriginalTranscript if self._format == "original" else CurrentTranscript
            with path.open("wb") as file, closing(kind(file)) as transcript:
                yield transcript.write
        else:
            with event_log(path, append=is_begun) as log:
                yield log

    def _unused(self, folder: Path, stem: str) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        suffix = ".json" if self._format == "original" else ".jsonl"
        # Two commands may differ only in what a file's name cannot hold.
        while (path := folder / f"{stem}{suffix}") in self._written:
            stem += "_"
        return path
