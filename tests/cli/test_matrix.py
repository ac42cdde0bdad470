"""`diffbench run` over several pairs: flags, logs, the table and expected outcomes."""

import json

import pytest

from diffbench.cli.matrix.choices import choose
from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput


def test_each_eval_takes_the_flags_that_it_has():
    flags = ["-n", "5", "7", "--min-seconds", "0.5", "--quick"]
    hello, lse, command = choose(["hello", "lse --seed 3", "./eval 'a b'"], flags)
    assert hello.options == {"quick": True}
    assert lse.options == {"n": [5, 7], "min_seconds": 0.5, "quick": True, "seed": 3}
    assert (lse.service, command.service) == ("lse", f"./eval 'a b' {' '.join(flags)}")
    every = {choice.service for choice in choose(["autodiff"], [])}
    assert {"hello", "lse", "saddle"} <= every and "fuzz" not in every
    options = [choice.options for choice in choose(["autodiff --quick"], [])]
    assert options == [{"quick": True}] * len(every)


def test_two_flags_may_have_the_same_value():
    det, lse = choose(["det", "lse"], ["-l", "5", "-n", "5", "--min", "-2"])
    assert (det.options, lse.options) == ({"l": [5]}, {"n": [5], "min": -2})


def test_help_covers_every_eval_of_the_run(capsys):
    with pytest.raises(SystemExit):
        choose(["autodiff"], ["--help"])
    assert capsys.readouterr().out.count("usage:") == len(plugins.autodiff_evals())


def test_a_mistyped_flag_is_an_error_and_not_undefined(cli):
    assert "--timout" in cli.refusal("run", "--eval", "hello", "--timout", 3, status=1)


@pytest.mark.parametrize(
    ("label", "flags", "cause"),
    [
        ("lse", ["--min-rums", "3"], "takes --min-rums 3"),
        ("lse", ["-n", "many"], "invalid int value"),
        ("gmm", ["-n", "5", "7"], "unrecognized arguments: 7"),
        ("lse -q", [], "unrecognized"),
        ("lsq", ["--quick"], "unknown eval 'lsq'"),
        ("./eval 'a", [], "no closing quotation"),
    ],
)
def test_a_bad_choice_is_refused(label, flags, cause):
    with pytest.raises(BadInput, match=cause):
        choose([label], flags)


def test_the_table_has_medians_and_ratios_and_the_log_stays_small(cli):
    flags = ["-n", 10, "--min-runs", 5000, "--min-seconds", 0]
    done = cli("run", "--eval", "lse", "--tool", "manual", "-o", "log", "--", *flags)
    header, primal, gradient = (line.split() for line in done.stdout.splitlines()[:3])
    assert header[4:7] == ["median", "spread", "runs"]
    assert primal[:4] + primal[-2:] == ["lse", "n=10", "primal", "manual", "5,000", "ok"]
    assert gradient[-3] == "5,000" and float(gradient[-2]) > 0
    assert sum(line.endswith("x 5,000)  ok") for line in done.stderr.splitlines()) == 2
    events = map(json.loads, (cli.folder / "log").read_text().splitlines())
    timings = [t for event in events for t in event.get("round", {}).get("timings", ())]
    assert max(len(timing["nanoseconds"]) for timing in timings) == 1001


def test_a_matrix_goes_on_past_a_bad_pair_and_logs_each_apart(cli):
    tools = ["--tool", "manual:speed=11", "--tool", "manual"]
    logging = ["-o", "logs", "--log-format", "current"]
    runs = cli.json("run", "--eval", "hello", *tools, *logging, status=1)["runs"]
    assert [run["outcome"] for run in runs] == ["error", "success"]
    assert [path.name for path in cli.folder.glob("logs/hello/*")] == ["manual.jsonl"]


@pytest.mark.parametrize(
    ("listing", "status"),
    [
        ("\ufeffhello\r\n", 0),
        ("hello success+timeout  # slow at times\nsaddle undefined\n", 0),
        ("hello\nsaddle\n", 1),
        ("hello invalid\n", 1),
    ],
)
def test_outcomes_are_checked_against_a_list(remote, listing, status):
    (remote.folder / "manual").mkdir()
    (remote.folder / "manual" / "evals.txt").write_text(listing)
    evals = ["--eval", "hello", "--eval", "saddle"]
    done = remote("run", *evals, "--tool", "manual", "--check", ".")
    assert done.returncode == status and "undefined" in done.stdout


def test_a_mistyped_outcome_is_refused_before_anything_runs(cli):
    (cli.folder / "evals.txt").write_text("lse\nhello sucess\n")
    line = cli.refusal(
        "run", "--eval", "hello", "--tool", "manual", "--check", "evals.txt", status=1
    )
    assert "evals.txt, line 2: 'sucess'" in line
