"""`history`, `compare` and `identifiers`, on runs that were imported over gRPC."""

import csv
import io

import pytest
from markdown_it import MarkdownIt

from diffbench.intermediary.launcher import local_bench
from history.made_up import case, jitter, result, run, tool

HOSTILE = '=cmd|"/c" <img src=x> [a](b) `;DROP TABLE runs;--\x1b[2J'
NIGHTS = 20


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    """Five nights ago, version 2 made bert slower. Last night, it got another model wrong."""
    with local_bench(database=str(tmp_path_factory.mktemp("history") / "db")) as client:
        for day in range(NIGHTS):
            is_new = day >= NIGHTS - 5
            results = [
                result(case("bert", batch=1), jitter(14 if is_new else 10, day)),
                *(result(name, jitter(5, f"{name}{day}")) for name in ("gpt", "vit")),
                result(
                    HOSTILE, "wrong-result" if day == NIGHTS - 1 else "undecided", message=HOSTILE
                ),
            ]
            tools = [tool(version="2" if is_new else "1")]
            client.import_run(*run(day, *results, tools=tools, label=f"-night{day}"))
        yield client


@pytest.fixture
def ask(cli, filled):
    return type(cli)(cli.folder, "--remote", filled.address)


def test_history_lists_series_and_shows_the_change_points_of_those_named(ask):
    listed = ask("history", "--limit", 3)
    assert [line.split()[2] for line in listed.stdout.splitlines()[2:4]] == ["bert", "gpt"]
    assert "3 of 4 series" in listed.stderr and "\x1b" not in listed.stdout
    shown = ask("history", "BERT").stdout
    assert shown.count("-night") == NIGHTS + 2
    assert "label -night14 to -night15, version 1 to 2" in shown
    (series,) = ask.json("history", "--changes", status=0)["series"]
    assert (series["name"], series["identifiers"]["batch"]) == ("bert", 1)
    (change,) = series["change_points"]
    assert (change["position"], change["ratio"]) == (15, pytest.approx(1.4, rel=0.02))
    assert series["points"][0]["metrics"]["run"]["median"] == round(jitter(10, 0) * 1e6)


def test_csv_has_every_point_and_no_formula(ask):
    rows = list(csv.DictReader(io.StringIO(ask("history", "--csv").stdout)))
    assert len(rows) == 4 * NIGHTS
    assert rows[0]["name"] == rows[0]["message"] == "'" + HOSTILE.replace("\x1b", " ")
    assert [row["label"] for row in rows if row["change_ratio"]] == ["'-night15"]
    assert float(rows[NIGHTS]["median"]) == round(jitter(10, 0) * 1e6)


def test_compare_fails_on_each_fault_until_it_is_marked_as_known(ask, cli):
    found = ask.json("compare", "1", "2", status=1)
    assert found["counts"] == {"newly-wrong": 1, "slower": 1, "same": 2}
    wrong, slower = found["differences"][:2]
    assert (wrong["name"], wrong["after_verdict"], slower["name"]) == (
        HOSTILE,
        "wrong-result",
        "bert",
    )
    tonight = ask.json("compare", status=1)["differences"]
    assert [entry["id"] for entry in tonight if entry["status"]] == [wrong["id"]]
    cli("mark", wrong["id"], slower["id"])
    done = ask("compare", "1", "2")
    assert done.returncode == 0 and "slower (known)" in done.stdout
    assert "gpt" not in done.stdout


def test_markdown_keeps_text_as_text(ask):
    tokens = MarkdownIt().enable("table").parse(ask("compare", "--markdown").stdout)
    cells = [tokens[i + 1].children for i, token in enumerate(tokens) if token.type == "td_open"]
    assert {child.type for cell in cells for child in cell} == {"text"}
    assert cells[1][0].content == HOSTILE.replace("\x1b", " ")


def test_an_identifier_is_dropped_and_the_command_says_how_to_undo_it(ask):
    said = ask("identifiers", "drop", "model_id").stdout
    assert "had 4 series, and has 2" in said
    rules = ask.json("identifiers", status=0)["rules"]
    assert rules == [{"name": "model_id", "default": None, "dropped": True}]
    assert "had 2 series, and has 4" in ask(*said.partition("diffbench ")[2].split()).stdout


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (["history", "%"], "no series matches '%'"),
        (["history", "bert", "--metric", "x"], "they have run"),
        (["compare", "1", "3"], "the latest versions are 2, 1"),
        (["compare", "", "2"], "none may be empty"),
        (["identifiers", "drop", "btach"], "did you mean batch?"),
        (["identifiers", "accept", "x"], "no bytes behind 'x'"),
    ],
)
def test_bad_input_is_one_line(ask, arguments, reason):
    assert reason in ask.refusal(*arguments)


def test_a_long_import_arrives_whole(tmp_path):
    names = [f"case {number}" for number in range(250)]
    with local_bench(database=str(tmp_path / "db")) as client:
        imported = client.import_run(*run(0, *map(result, names)))
        assert [stored.benchmark.name for stored in client.results(imported.run_id)] == names


def test_a_real_finding_is_new_and_then_fixed_by_a_recheck(cli):
    planted = ["--tool", "planted:fault=wrong-value", "--db", "db"]
    fuzzed = cli.json("fuzz", *planted, "--ops", "Relu", "--count", 2, "--jobs", 1, status=1)
    (new,) = cli.json("compare", "--db", "db", status=1)["differences"]
    assert (new["id"], new["change"]) == (fuzzed["findings"][0]["id"], "new-finding")
    cli.json("recheck", "findings", *planted, "--label", "mended", status=0, PLANTED_FIXED="1")
    fixed = cli.json("compare", "mended", "--db", "db", status=0)["differences"][0]
    assert (fixed["id"], fixed["change"]) == (new["id"], "fixed")
