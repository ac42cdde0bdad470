"""`generate`, `metrics` and `experiment`."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager

import onnx
import openpyxl
import psutil
import pytest

from diffbench.cli.main import main

DICE = ["--strategy", "dice", "--ops", "gendice", "--seed", 3]
RELU = "g (float[2] x) => (float[2] y) { y = Relu(x) }"


@pytest.fixture
def direct(cli, monkeypatch, capsys):
    """`cli` without a second of imports for each call, for commands that start no job."""

    class Direct(type(cli)):
        def __call__(self, *arguments):
            monkeypatch.setattr("sys.argv", ["diffbench", *map(str, arguments)])
            try:
                status = main()
            except SystemExit as ending:
                status = ending.code
            return subprocess.CompletedProcess(arguments, status, *capsys.readouterr())

    monkeypatch.chdir(cli.folder)
    handler = signal.getsignal(signal.SIGTERM)
    yield Direct(cli.folder)
    signal.signal(signal.SIGTERM, handler)


def test_metrics_merged_from_jobs_are_those_of_the_files(cli, direct):
    arguments = ["generate", *DICE, "--count", 50, "--metrics"]
    shared = cli.json(*arguments, "--jobs", 3, "--out", "models", status=0)
    read = direct.json("metrics", "models", "models/model-000001", "--ops", "gendice", status=0)
    assert shared["models"] == read["models"] == 50
    assert shared["metrics"] == read["metrics"]
    assert len(shared["metrics"]) == 12 and 0 < shared["metrics"]["SEC"] < 1
    assert (cli.folder / "models/model-000049/test_data_set_0/input_0.pb").exists()
    assert "not empty" in direct.refusal(*arguments, "--out", "models")


def test_a_baseline_without_models_ends_on_time(cli):
    arguments = ["--strategy", "random", "--min-nodes", 200, "--max-nodes", 200, "--metrics"]
    document = cli.json("generate", *arguments, "--seconds", 0.2, "--jobs", 1, status=0)
    assert (document["models"], document["timeout"]) == (0, True)


@contextmanager
def working(cli, *arguments):
    """The command, once its two jobs are at work. None may outlive it or print a traceback."""
    with subprocess.Popen(
        cli.command(*arguments, "--jobs", 2, "--seconds", 100, "--json"),
        cwd=cli.folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as command:
        jobs = []
        while len(jobs) < 2 or min(job.cpu_times().user for job in jobs) < 0.03:
            time.sleep(0.01)
            assert command.poll() is None
            jobs = psutil.Process(command.pid).children()
        yield command, jobs
        # The jobs hold the pipes too, so this returns only when they have all gone.
        command.output, command.errors = command.communicate(timeout=60)
    assert "Traceback" not in command.errors


def test_ctrl_c_gives_the_results_so_far(cli):
    with working(cli, "generate", *DICE, "--metrics") as (command, _):
        os.killpg(command.pid, signal.SIGINT)
    assert command.returncode == 130 and json.loads(command.output)["metrics"]["NOO"] > 0


def test_jobs_end_when_the_command_is_killed(cli):
    with working(cli, "generate", *DICE, "--metrics") as (command, _):
        command.kill()
    assert command.output == ""


def test_a_killed_job_fails_the_command(cli):
    with working(cli, "experiment") as (command, jobs):
        jobs[0].kill()
    assert command.returncode == 3 and "a job was killed by signal 9" in command.errors


def test_experiment_writes_tables_and_plots(cli):
    arguments = ["--only", "large", "--seconds", 0.1, "--interval", 0.05, "--repetitions", 2]
    document = cli.json("experiment", *arguments, "--seed", 1, status=0)
    out, arms = cli.folder / "experiment", document["experiments"]["large"]
    assert json.loads((out / "results.json").read_text()) == document
    assert arms["random"]["timeout"] and arms["dice"]["metrics"]["NOO"] == 100
    assert [sample["seconds"] for sample in arms["dice"]["samples"]] == [0.05, 0.1]
    report = (out / "report.md").read_text()
    assert "| NOO | 100.00 | 100.00 | timeout | timeout | 100.00 | 100.00 |" in report
    for name in ("OTC", "IDC", "ODC", "SEC", "SPC", "distribution"):
        assert f"(large/{name}.png)" in report
        assert (out / "large" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
    book = openpyxl.load_workbook(out / "tables.xlsx")
    assert book.sheetnames == ["large", "large over time", "large operators", "settings"]
    rows = {row[0]: row[1:] for row in book["large"].values}
    assert rows["repetitions"][0] == 2
    assert rows["SEC"][:3] == (pytest.approx(arms["dice"]["metrics"]["SEC"]), 0.9929, "timeout")


def test_names_from_files_stay_text(direct, write_model):
    names = ["=1+1", "<r><t>x</t></r>", "$\\bad{$|![x](y)", "{=A1}", "名\x1b[2J"]
    for number, name in enumerate(names):
        path = write_model(RELU, f"=models/{number}.onnx")
        model = onnx.load(path)
        model.graph.node[0].op_type = name
        onnx.save(model, path)
    done = direct("metrics", "=models", "--ops", "found", "--out", "out")
    assert (done.returncode, done.stderr) == (0, "")
    book = openpyxl.load_workbook(direct.folder / "out/metrics.xlsx")
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert all(cell.data_type != "f" for cell in cells)
    assert set(names[:4]) <= {str(cell.value).strip() for cell in cells}
    report = (direct.folder / "out/report.md").read_text()
    assert "<r>" not in report and "![x]" not in report and "\x1b" not in report


def test_bad_files_are_named_or_skipped(direct, write_model):
    write_model(RELU, "models/deep/good.onnx")
    write_model("g (float[2] x) => (float[2] y) { y = Relu(z) }", "models/loose.onnx")
    (direct.folder / "models/junk.onnx").write_text("junk")
    os.mkfifo(direct.folder / "models/pipe.onnx")
    assert "junk.onnx: not an ONNX model" in direct.refusal("metrics", "models")
    document = direct.json("metrics", "models", "--skip-bad", status=0)
    assert (document["distribution"], len(document["skipped"])) == ({"Relu": 1}, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["generate", "--ops", "Add,Rleu"], "did you mean Relu"),
        (["metrics", "absent"], "no such file or folder"),
        (["metrics", "."], "no .onnx file"),
        (["metrics", ".", "--glue", "("], "not a regular expression"),
        (["experiment", "--strategy", "dic"], "unknown strategy 'dic'"),
        (["experiment", "--interval", "1e-9"], "over 10,000 samples"),
    ],
)
def test_bad_usage(direct, arguments, cause):
    assert cause in direct.refusal(*arguments)
    assert not list(direct.folder.iterdir())
