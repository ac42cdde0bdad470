import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

SMALL = ["--ops", "Relu,Add,Neg,Abs", "--max-nodes", 6, "--seed", 1]


def fuzz(cli, fault, *arguments, status=1, count=30):
    tools = ["--tool", f"planted:fault={fault}", "--tool", "onnxruntime:opt=off"]
    return cli.json("fuzz", *tools, *SMALL, "--count", count, *arguments, status=status)


def reproduce(cli, finding, **variables):
    """Runs a copy of the script, with no other file beside it and no diffbench to import."""
    script = cli.folder / "alone" / "repro.py"
    script.parent.mkdir(exist_ok=True)
    source = (cli.folder / finding["path"] / "repro.py").read_text()
    assert "diffbench" not in source
    script.write_text(source.replace("TIMEOUT_SECONDS = 30", "TIMEOUT_SECONDS = 3"))
    command = [sys.executable, script]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    return done.returncode, done.stdout.splitlines()[-1]


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("wrong-value", "wrong-result"),
        ("wrong-shape", "wrong-shape"),
        ("wrong-dtype", "wrong-dtype"),
        ("exception", "error"),
        ("segfault", "crash"),
        ("stock-only", "wrong-result"),
    ],
)
def test_a_planted_fault_is_one_minimal_finding_that_reproduces(remote, fault, verdict):
    document = fuzz(remote, fault)
    assert document["models"] == 30
    (finding,) = document["findings"]
    assert finding["tool"] == f"planted:fault={fault}"
    assert (finding["verdict"], finding["operators"], finding["nodes"]) == (verdict, ["Relu"], 1)
    status, last_line = reproduce(remote, finding)
    assert status == 1 and last_line.startswith("REPRODUCED")
    assert reproduce(remote, finding, PLANTED_FIXED="1")[0] == 0


def test_a_hang_is_a_finding_and_the_campaign_goes_on(remote):
    document = fuzz(remote, "hang", "--timeout", 1.5, "--jobs", 1, "--max-nodes", 1, count=12)
    (finding,) = document["findings"]
    assert (document["models"], finding["verdict"], finding["nodes"]) == (12, "timeout", 1)
    assert reproduce(remote, finding) == (1, "REPRODUCED: it hangs")


def test_a_slow_node_is_not_waited_for_and_is_no_finding(remote):
    document = fuzz(remote, "slow", "--jobs", 1, "--max-nodes", 1, count=12, status=0)
    assert document["operators_compared"] < document["operators"] == 12


def test_an_endless_allocation_is_a_crash_and_the_campaign_goes_on(remote):
    document = fuzz(remote, "allocate", "--no-reduce", "--jobs", 1, "--max-nodes", 1, count=12)
    (finding,) = document["findings"]
    assert (document["models"], finding["verdict"]) == (12, "crash")


def test_a_fault_of_the_screening_settings_accuses_nobody(remote):
    document = fuzz(remote, "screen-only", status=0)
    assert document["unconfirmed"] and not document["findings"]


def test_a_clean_campaign_compares_everything_and_keeps_its_stock_share(remote):
    document = fuzz(remote, "none", status=0)
    assert document["operators_compared"] == document["operators"] > 30
    assert 0.2 <= document["stock_share"] < 1


def test_a_found_bug_is_steered_round(remote):
    document = fuzz(remote, "exception", count=200)
    assert document["models_compared"] > 170


def test_without_reduction_the_failing_node_is_still_cut_out(remote):
    (finding,) = fuzz(remote, "wrong-value", "--no-reduce", "--min-nodes", 6)["findings"]
    assert finding["operators"] == ["Relu"] and reproduce(remote, finding)[0] == 1


def test_known_findings_pass_ci_and_a_replay_shows_what_is_fixed(cli, remote):
    (first,) = fuzz(remote, "wrong-value")["findings"]
    report = Path(cli.folder, first["path"], "report.md")
    report.write_text("my notes")
    assert remote.json("recheck", first["id"], status=1)["findings"][0]["status"] == "failing"
    assert first["title"] in cli("mark", first["id"]).stdout
    assert "Already in" in cli("mark", "findings").stdout

    (again,) = fuzz(remote, "wrong-value", "--seed", 2, status=0)["findings"]
    assert (again["id"], again["status"]) == (first["id"], "known")
    assert report.read_text() == "my notes"
    assert remote("check", "findings", "--tool", first["tool"]).returncode == 0
    fuzz(remote, "wrong-shape", status=1)

    elsewhere = ["recheck", first["id"], "--tool", "planted:op=Abs"]
    assert cli.json(*elsewhere, status=0)["findings"][0]["status"] == "avoided"
    spelled_out = ["--tool", "planted:op=Relu"]
    replayed = cli.json("recheck", *spelled_out, status=0, PLANTED_FIXED="1")["findings"]
    assert [finding["status"] for finding in replayed] == ["fixed", "fixed"]


def test_a_marked_bug_stays_known_without_reduction_and_can_be_reduced_later(cli, remote):
    (rough,) = fuzz(remote, "wrong-value", "--no-reduce")["findings"]
    arguments = ["reduce", rough["path"], "--tool", rough["tool"]]
    (minimal,) = remote.json(*arguments, status=1)["findings"]
    assert minimal["minimal"] and minimal["path"] != rough["path"]
    assert cli("mark", minimal["path"]).returncode == 0
    assert fuzz(remote, "wrong-value", "--no-reduce", status=0)["findings"]


def test_two_tools_that_share_a_bug_are_both_named(remote):
    document = fuzz(remote, "wrong-value", "--tool", "planted:fault=wrong-value,opt=off")
    assert len({finding["tool"] for finding in document["findings"]}) == 2


def test_a_campaign_that_never_compares_its_focus_does_not_pass(remote):
    done = remote("fuzz", "--tool", "tvm", "--focus", "Det", "--ops", "Det", "--count", 2)
    assert done.returncode == 2 and "no operator was compared" in done.stderr


def test_a_pass_that_only_exposes_a_pattern_is_not_blamed(remote, write_model):
    model = write_model("""g (int64[1] x, int64[1] z) => (int64[1] y) <int64[1] one = {1}> {
        a = Div(one, x)
        b = Identity(a)
        y = Mul(b, z)
    }""")
    np.savez(remote.folder / "inputs.npz", x=[3], z=[4])
    arguments = ["reduce", model, "--input", "inputs.npz", "--tool", "onnxruntime"]
    assert remote.json(*arguments, status=1)["findings"][0]["curing_passes"] == ["DivMulFusion"]


def test_a_finding_can_be_fetched_from_the_store_and_exits_2_without_its_tool(remote):
    document = fuzz(remote, "wrong-value")
    assert remote("runs", document["run"], "--out", "again").returncode == 0
    original = remote.folder / document["findings"][0]["path"]
    copy = remote.folder / "again" / original.name
    assert (copy / "repro.py").read_text() == (original / "repro.py").read_text()

    (remote.folder / "alone").mkdir()
    (remote.folder / "alone" / "onnxruntime.py").write_text("raise ImportError('absent')")
    assert reproduce(remote, {"path": copy})[0] == 2


def test_real_tvm_bugs_are_found(remote):
    document = remote.json("fuzz", "--focus", "MaxPool", *SMALL, "--count", 30, status=1)
    finding = next(
        f for f in document["findings"] if (f["tool"], f["operators"]) == ("tvm", ["MaxPool"])
    )
    assert reproduce(remote, finding)[0] == 1


def test_two_real_bugs_with_one_title_are_told_apart_by_their_errors(remote):
    options = ["--ops", "LRN", "--count", 30, "--seed", 1, "--jobs", 1]
    lines = remote("fuzz", "--tool", "onnxruntime", *options).stdout.splitlines()
    rows = {line.partition(" ")[0]: line for line in lines}
    assert "size_" in rows["acbc98d7c7f4"] and "X_shape" in rows["b1b2d3407bb7"]


def test_reduce_names_the_optimizer_pass_of_a_real_bug(remote, write_model):
    model = write_model("""g (double[3] x) => (double[3] y) <double lo = {0}, double hi = {1}> {
        a = Neg(x)
        b = Relu(a)
        c = Clip(b, lo, hi)
        y = Add(c, x)
    }""")
    (finding,) = remote.json("reduce", model, "--tool", "onnxruntime", status=1)["findings"]
    assert (finding["operators"], finding["curing_passes"]) == (["Relu", "Clip"], ["FuseReluClip"])
    assert "FuseReluClip" in (remote.folder / finding["path"] / "report.md").read_text()
    assert reproduce(remote, finding)[0] == 1


def test_conformance_counts_each_kind_of_result(remote):
    tools = ["--tool", "onnxruntime", "--tool", "planted:fault=wrong-value"]
    report = remote.json("conformance", "--match", "test_relu", *tools, status=1)["tools"]
    right, planted = report.values()
    assert right["passed"] >= 1 and not right["faults"]
    assert (planted["wrong"], list(planted["faults"])) == (1, ["test_relu"])
