"""A store with something on every page, and hostile text wherever a user or a tool puts any."""

import onnx
from onnx import helper

from diffbench.v1.intermediary_pb2 import Event
from diffbench.v1.result_pb2 import Finding
from diffbench.v1.tool_pb2 import VERDICT_WRONG_RESULT, Timing
from history.made_up import add, case, failed_round, jitter, result, tool

# Short, since lists cut long text. The rest would open an element, a link, a query or a formula.
HOSTILE = """../<img id=x src=x>" href="/gone.html';DROP TABLE runs;--{{7*7}}"""
FORMULA = "=1+2</text></svg></title><b id=x>"
SCRIPT = "print('</pre><b id=x>')\n"
NIGHTS, STEP = 110, 60


def fill(store):
    """Returns the runs of the long series, oldest first."""
    _autodiff(store)
    nights = [
        add(
            store,
            night,
            result(
                case("old name" if night < 5 else "net", "net"),
                "crash" if night == 30 else jitter(10 if night < STEP else 15, night),
            ),
            tools=[tool(version="1.0" if night < STEP else "2.0")],
            label=f"night{night}",
        )
        for night in range(NIGHTS)
    ]
    _conformance(store)
    _findings(store)
    _hostile(store)
    return nights


def _autodiff(store):
    def run(day, label, factor, sizes=(10, 100, 1000), wrong=(), machine="box", **more):
        results = [
            result(
                case(f"lse {function} n={n}", function, input_id={"n": n, "seed": n + 1}),
                "wrong-result" if n in wrong else factor * cost * n,
                label,
            )
            for n in sizes
            for function, cost in (("primal", 1), ("gradient", 3))
        ]
        add(store, day, *results, eval="lse", tools=[tool(label)], machine=machine, **more)

    run(0, "slow", 0.001, machine="laptop")
    run(199, "slow", 2)
    run(200, "slow", 4)
    # Quick, but for a size that nobody else ran.
    run(199, "fast", 100, sizes=[5000])
    run(200, "fast", 1)
    run(200, "liar", 0.1, wrong=[1000], outcome="invalid")
    late = {"events": [failed_round("timeout", "took too long", "late")], "outcome": "timeout"}
    run(200, "late", 0.1, sizes=[10], **late)
    run(200, "apart", 0.1, sizes=[7, 8, 9, 11, 12])


def _conformance(store):
    verdicts = {
        "test_abs": ("ok", "ok"),
        "test_reduce_max_empty_set": ("ok", "wrong-result"),
        "test_reduce_max_bool_inputs": ("unsupported", "ok"),
        "test_softmax_example_expanded": ("ok", "unsupported"),
        HOSTILE: ("ok", "error"),
    }
    results = [
        result(name, verdict, label, message="" if verdict == "ok" else HOSTILE)
        for name, pair in verdicts.items()
        for label, verdict in zip(("ort", "tvm"), pair, strict=True)
    ]
    add(store, 200, *results, eval="conformance", mode="check", tools=[tool(), tool("tvm")])


def _findings(store):
    port = helper.make_tensor_value_info
    graph = helper.make_graph(
        [helper.make_node(FORMULA, [HOSTILE], ["y"], **{FORMULA: FORMULA})],
        HOSTILE,
        [port(HOSTILE, onnx.TensorProto.FLOAT, [FORMULA])],
        [port("y", onnx.TensorProto.FLOAT, [])],
    )
    sections = (f"## {title}\n\n```\n{HOSTILE}\n```" for title in ("Model", "Expected", "Actual"))
    artifacts = {
        "model.onnx": helper.make_model(graph).SerializeToString(),
        "repro.py": SCRIPT.encode(),
        "report.md": "\n\n".join(sections).encode(),
        "../../page.html": b"<b id=x>",
        "picture.svg": b"<svg/>",
    }
    hostile = Finding(
        id=HOSTILE,
        title=HOSTILE,
        tool=FORMULA,
        tool_version=FORMULA,
        verdict=VERDICT_WRONG_RESULT,
        stage=HOSTILE,
        settings={HOSTILE: FORMULA},
        curing_passes=[HOSTILE],
        artifacts=artifacts,
    )
    # It has no verdict, and its model is not one.
    bare = Finding(id="abc", title="Abs", tool="ort", tool_version="1.9")
    bare.artifacts["model.onnx"] = b"\xff"
    events = [Event(finding=hostile), Event(finding=bare)]
    tools = [tool(FORMULA, FORMULA), tool(version="1.9")]
    add(store, 190, events=events, eval="fuzz", mode="campaign", tools=tools, outcome="invalid")
    replay = case("abc")
    replay.replays = "abc"
    add(store, 200, result(replay), eval="check", mode="check", tools=[tool(version="1.10")])


def _hostile(store):
    for day, machine in ((198, HOSTILE), (199, "box"), (199.9, "box")):
        results = [
            result(
                case(f"{HOSTILE} {FORMULA} {n}", "f", input_id={HOSTILE: n}),
                "error" if (day, n) == (199.9, 3) else n,
                HOSTILE,
                message=FORMULA,
                timings=[Timing(name=name, nanoseconds=[n * 1000]) for name in ("run", HOSTILE)],
            )
            for n in (1, 2, 3)
        ]
        tools = [tool(HOSTILE, FORMULA)]
        add(store, day, *results, eval=HOSTILE, tools=tools, machine=machine, label=FORMULA)
