import gzip
import json
from hashlib import sha256
from io import StringIO

import pytest

from diffbench.intermediary.bridge.json_text import Garbled
from diffbench.intermediary.bridge.old_logs import read_log
from diffbench.sdk.identity import digest
from diffbench.sdk.verdicts import outcome_name

EVALUATE = {"id": 1, "kind": "evaluate", "module": "m", "function": "f", "description": "n=1"}
ANSWERED = [{"message": EVALUATE}, {"response": {"id": 1, "success": True}}]
ORIGINAL = {
    "message": {"id": 1, "kind": "evaluate", "module": "m", "name": "f"},
    "response": {"id": 1, "output": 2},
}


def lines(entries):
    timed = ({"elapsed": {"nanoseconds": 10 * i}} | entry for i, entry in enumerate(entries))
    return "".join(f"{json.dumps(entry)}\n" for entry in timed)


@pytest.mark.parametrize("format_", ["current", "original"])
def test_a_log_is_imported_once_with_its_timings(cli, remote, format_):
    logging = ["-o", "log", "--log-format", format_]
    (live,) = remote.json("run", "--eval", "hello", "--tool", "manual", *logging, status=0)["runs"]
    windows = "\ufeff" + (cli.folder / "log").read_text().replace("\n", "\r\n")
    (cli.folder / "copy.gz").write_bytes(gzip.compress(windows.encode()))
    flags = ["--tool", "theirs", "--tool-version", "2", "--date", "2026-03-10", "--db", "db"]
    first, again = cli.json("import", "log", "copy.gz", *flags, status=0)["runs"]
    assert (first["eval"], first["outcome"], first["new"]) == ("hello", "success", True)
    assert (again["id"], again["new"]) == (first["id"], False)
    results = cli.json("runs", first["id"], "--db", "db", status=0)["results"]
    assert [(r["nanoseconds"], r["timings"]["evaluate"], r["version"]) for r in results] == [
        (r["round_nanoseconds"], [r["median_nanoseconds"]], "2") for r in live["rounds"]
    ]


@pytest.mark.parametrize(
    ("entries", "outcome"),
    [
        (ANSWERED, "success"),
        (
            [*ANSWERED, {"message": {"id": 2, "kind": "analysis", "of": 1, "valid": False}}],
            "invalid",
        ),
        ([ANSWERED[0], {"response": {"id": 1, "success": False}}], "failure"),
        ([*ANSWERED, {"message": EVALUATE | {"id": 2}}], "error"),
        ([ORIGINAL, {"message": {"id": 2, "kind": "end"}}], "success"),
        ([ORIGINAL], "error"),
    ],
)
def test_the_outcome_is_read_from_a_trimmed_log(entries, outcome):
    assert (
        outcome_name(read_log(StringIO(lines(entries)), "t").events[-1].finished.outcome) == outcome
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rounds"),
        (lines(ANSWERED)[:-9], "line 2: .* is not JSON"),
        (lines([{"round": {}}]), "line 1: neither"),
        ("[3]", "round 1: "),
    ],
)
def test_what_is_no_log_is_refused_with_the_place(text, cause):
    with pytest.raises(Garbled, match=cause):
        read_log(StringIO(text), "t")


def test_a_bad_log_stores_none_of_the_good_ones(cli):
    (cli.folder / "a.jsonl").write_text(lines(ANSWERED))
    (cli.folder / "b.jsonl").write_text(lines(ANSWERED), encoding="utf-16")
    assert "b.jsonl is not UTF-8" in cli.refusal("import", ".", "--tool", "t", "--db", "db")
    assert not (cli.folder / "db").exists()


def test_a_log_keeps_its_id_whatever_blanks_stand_at_its_ends(cli):
    text = lines(ANSWERED).strip()
    (cli.folder / "plain.jsonl").write_text(text)
    (cli.folder / "padded.jsonl").write_text(f"\n \n {text} \n\n", newline="\r\n")
    runs = cli.json("import", "plain.jsonl", "padded.jsonl", "--tool", "t", status=0)["runs"]
    stored_by_0_2_0 = digest({"log": sha256(text.encode()).hexdigest(), "tool": "t"})[:32]
    assert [(run["id"], run["new"]) for run in runs] == [
        (stored_by_0_2_0, True),
        (stored_by_0_2_0, False),
    ]
