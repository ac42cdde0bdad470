"""The order of rounds, and what follows a refusal, a failure, a wrong answer or a stop."""

from contextlib import ExitStack

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from diffbench.evals.autodiff.hello import Hello
from diffbench.evals.autodiff.lse import Lse
from diffbench.intermediary.registry import Registry
from diffbench.intermediary.service import serve_intermediary
from diffbench.sdk.client import Client
from diffbench.sdk.serving import serve_eval, serve_tool
from diffbench.sdk.tool import Program, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict, outcome_name

LOCAL = "127.0.0.1:0"
RIGHT = {
    "primal": lambda argument: logsumexp(argument["x"]),
    "gradient": lambda argument: softmax(argument["x"]),
    "square": lambda x: x * x,
    "double": lambda x: 2 * x,
}


class Answering(Tool, Program):
    """Answers at once and rightly, but for the functions that it is given."""

    name, id, version = "answering", "0e3f9a4c-tool", "1"

    def __init__(self, defines=True, **functions):
        self.defines, self.functions = defines, RIGHT | functions

    def define(self, module, call):
        if not self.defines:
            raise ToolFailure(Verdict.UNSUPPORTED, "no such module")
        return self

    def evaluate(self, function, argument, call):
        return self.functions[function](argument)


@pytest.fixture
def run(tmp_path):
    """Runs an eval over gRPC. Returns the outcome, and each result's tool, case and verdict."""

    def run(kind, options, **tools):
        with ExitStack() as stack:
            evals = {"e": [stack.enter_context(serve_eval(kind, LOCAL))]}
            served = {
                label: stack.enter_context(serve_tool(tools[label], LOCAL)) for label in tools
            }
            bench = serve_intermediary(Registry(evals, served), str(tmp_path / "db"), LOCAL)
            client = stack.enter_context(Client(stack.enter_context(bench)))
            started = client.run("e", list(tools), options)
            outcome = outcome_name(started.wait().outcome)
            return outcome, [
                f"{result.tool} {result.benchmark.name} {Verdict.from_wire(result.verdict)}"
                for result in client.results(started.id)
            ]

    return run


def test_each_tool_goes_on_whatever_befalls_it_or_the_others(run):
    outcome, results = run(
        Lse,
        {"n": [3, 5]},
        absent=Answering(defines=False),
        failing=Answering(primal=lambda argument: 1 / 0),
        wrong=Answering(gradient=lambda argument: [None]),
    )
    assert outcome == "undefined"
    assert results == [
        line
        for n in (3, 5)
        for line in (
            f"wrong lse primal n={n} ok",
            f"failing lse gradient n={n} ok",
            f"wrong lse gradient n={n} wrong-result",
        )
    ]


@pytest.mark.parametrize(
    ("options", "repeats"),
    [
        ({}, (1, 1.0)),
        ({"quick": True}, (1, 0.0)),
        ({"quick": True, "min_seconds": 2, "min_runs": 3}, (3, 2.0)),
        ({"min_seconds": 0}, (1, 0.0)),
    ],
)
def test_inputs_say_how_long_to_repeat_and_unvalidated_ones_are_undecided(run, options, repeats):
    seen = []
    tool = Answering(primal=lambda given: seen.append((given["min_runs"], given["min_seconds"])))
    outcome, results = run(Lse, {"n": [3], "no_validation": True} | options, t=tool)
    assert repr(seen) == repr([repeats])
    assert outcome == "success"
    assert results == ["t lse primal n=3 undecided", "t lse gradient n=3 undecided"]


@pytest.mark.parametrize(("kind", "function"), [(Lse, "primal"), (Hello, "square")])
def test_a_stop_ends_the_eval_after_the_round_in_flight(run, kind, function):
    sessions = []

    class Watched(kind):
        def run(self, session):
            sessions.append(session)
            super().run(session)

    def stop(argument):
        sessions[0].stopping.set()
        return RIGHT[function](argument)

    _, results = run(Watched, {}, first=Answering(**{function: stop}), second=Answering())
    assert len(results) == 1


@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: 0.0,
        lambda y: np.nan,
        lambda y: np.inf,
        lambda y: y * 1.01,
        lambda y: [y],
        lambda y: {"y": y},
        lambda y: str(y),
        lambda y: None,
    ],
)
def test_hello_accuses_each_spoiled_answer_and_no_other(run, spoil):
    outcome, results = run(Hello, {"quick": True}, t=Answering(double=lambda x: spoil(2 * x)))
    assert outcome == "invalid"
    assert [result.endswith(" ok") for result in results] == [True, False] * 4


def test_hello_feeds_each_output_back(run):
    seen = []

    def square(x):
        seen.append(x)
        return np.array(x * x * (1 + 1e-6))

    assert run(Hello, {}, t=Answering(square=square))[0] == "success"
    assert seen[:2] == [1, 2 * (1 + 1e-6)]
