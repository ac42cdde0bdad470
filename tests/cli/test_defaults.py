"""What the command does unasked loses nothing, reveals nothing, and clears nobody wrongly."""

import json
import subprocess
import sys
from argparse import ArgumentTypeError

import pytest

from diffbench.cli.exports import markdown
from diffbench.cli.folders import save_finding
from diffbench.cli.grammar.common import log_path
from diffbench.v1.result_pb2 import Finding, Participant
from diffbench.v1.tool_pb2 import VERDICT_CRASH, DescribeResponse

RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"
OLD_LOG = '{"started": {"eval": "old"}}\n'


def test_a_log_never_replaces_a_model(cli, write_model):
    model = write_model(RELU)
    before = model.read_bytes()
    assert "which is not a log" in cli.refusal("reduce", model, "-o", model)
    assert model.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "is_log"),
    [
        ("", True),
        (OLD_LOG, True),
        ('{ "elapsed": { "nanoseconds": 1 }, "message": {} }', True),
        ('[\n{"message": {}}\n]', True),
        ("SQLite format 3", False),
        ("[[case]]", False),
        ('{"runs": []}', False),
    ],
)
def test_only_a_log_may_be_written_over(tmp_path, text, is_log):
    (path := tmp_path / "file").write_text(text)
    if is_log:
        assert log_path(str(path)) == path
    else:
        with pytest.raises(ArgumentTypeError):
            log_path(str(path))


def test_an_earlier_log_is_replaced_only_by_a_run_that_starts(remote, write_model):
    (log := remote.folder / "log").write_text(OLD_LOG)
    remote.refusal("check", write_model(RELU), "--tool", "onnxruntime:opt=fast", "-o", log)
    assert log.read_text() == OLD_LOG
    remote.json("check", write_model(RELU), "--tool", "onnxruntime", "-o", log, status=0)
    assert json.loads(log.read_text().splitlines()[0])["started"]["eval"] == "check"
    assert log_path(str(log))


def test_a_misplaced_url_is_quoted_without_its_password(cli):
    assert "postgresql://me:***@/db" in cli.refusal("runs", "--bd=postgresql://me:hunter2@/db")
    assert "hunter2" not in cli.refusal("mark", "a?password=hunter2")


def test_markdown_names_no_home_folder():
    assert markdown("tvm:python=/home/someone/python") == r"tvm:python=\~/python"


def test_a_findings_report_names_no_home_folder(cli, write_model, tmp_path_factory):
    # The planted backend is installed below it.
    home = str(tmp_path_factory.getbasetemp())
    arguments = ["reduce", write_model(RELU), "--tool", "planted:fault=exception"]
    (finding,) = cli.json(*arguments, status=1, HOME=home)["findings"]
    report, script = (
        (cli.folder / finding["path"] / name).read_text() for name in ("report.md", "repro.py")
    )
    assert 'File "~/' in report and home not in report + script
    assert "diffbench/backends" not in report


def test_a_bug_of_another_build_is_not_cleared_by_the_installed_one(cli):
    label = "onnxruntime:python=build/python"
    tool = Participant(description=DescribeResponse(name="onnxruntime", device={"name": "cpu"}))
    finding = Finding(id="0123456789ab", tool=label, verdict=VERDICT_CRASH)
    save_finding(cli.folder / "findings", finding, tool, any_copy=False)
    assert f"was found in {label}; pass that as --tool" in cli.refusal("recheck")


@pytest.mark.parametrize(("command", "status"), [("list", 130), ("run", 6)])
def test_ctrl_c_during_the_first_imports_prints_nothing(command, status):
    script = """if True:
        import sys

        def interrupt(event, arguments):
            if event == "import" and arguments[0] == "argparse":
                raise KeyboardInterrupt

        sys.addaudithook(interrupt)
        from diffbench.cli.main import main
        sys.exit(main())"""
    done = subprocess.run([sys.executable, "-c", script, command], capture_output=True)
    assert (done.returncode, done.stderr) == (status, b"")
