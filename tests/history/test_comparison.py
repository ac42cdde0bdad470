import pytest

from diffbench.history import bugs, rules
from diffbench.history.comparison.differences import compare
from diffbench.sdk.errors import BadInput
from diffbench.v1.history_pb2 import Change, CompareRequest, IdentifierRule
from diffbench.v1.intermediary_pb2 import Event
from diffbench.v1.result_pb2 import Analysis, Finding
from diffbench.v1.tool_pb2 import Timing
from history.made_up import add, case, failed_round, jitter, result, tool


def response(store, *sides, **options):
    before, after = ["", "", *sides][-2:]
    return compare(store, CompareRequest(before=before, after=after, **options))


def changes(store, *sides, **options):
    return {
        f"{d.name} {d.metric}".removesuffix(" run").strip(): Change.Name(d.change)[7:].lower()
        for d in response(store, *sides, **options).differences
    }


def timed(day, label="ort", **milliseconds):
    return [result(name, jitter(ms, f"{name}{day}"), label) for name, ms in milliseconds.items()]


def fuzz(store, day, version, *findings, label=""):
    events = [
        Event(finding=Finding(tool="ort", tool_version=version, count=1, **{"title": f["id"]} | f))
        for f in findings
    ]
    tools = [tool(version=version)]
    return add(store, day, events=events, tools=tools, eval="fuzz", mode="campaign", label=label)


def replay(store, day, version, label="", **verdicts):
    results = [result(f"model of {key}", verdict) for key, verdict in verdicts.items()]
    for key, one in zip(verdicts, results, strict=True):
        one.benchmark.replays = key
    tools = [tool(version=version)]
    return add(store, day, *results, tools=tools, eval="check", mode="check", label=label)


def test_two_versions_or_two_labels(store):
    for day in range(10):
        is_new = day % 2
        label, version = ("ort", "1.32") if is_new else ("ort:python=old", "1.31")
        moved = {"up": 15, "down": 5, "came": 1} if is_new else {"up": 10, "down": 10, "went": 1}
        results = timed(day, label, flat=10, level=20, even=30, **moved)
        add(store, day, *results, tools=[tool(label, version)], label=f"commit{is_new}")
    add(store, 10, *timed(10, "tvm", other=1), tools=[tool("tvm", "1.32")])
    expected = dict.fromkeys(["flat", "level", "even"], "same")
    expected |= {"up": "slower", "down": "faster", "came": "only_after", "went": "only_before"}
    assert changes(store, "1.31", "1.32") == changes(store, "commit0", "commit1") == expected
    slower = response(store, "version:1.31", "label:commit1").differences[0]
    assert (slower.name, slower.before_version, slower.after_version) == ("up", "1.31", "1.32")
    assert (slower.before, slower.ratio) == pytest.approx((10e6, 1.5), rel=0.02)
    assert slower.low < slower.ratio < slower.high


def test_two_builds_in_one_run(store):
    tools = [tool("ort:python=old", "1.31"), tool("ort", "1.32")]
    for day in range(4):
        add(store, day, *timed(day, "ort:python=old", a=10), *timed(day, a=40), tools=tools)
    assert changes(store, "1.31", "1.32") == {"a": "slower"}
    assert [d.ratio for d in response(store).differences] == pytest.approx([1, 1], abs=0.03)


def test_the_nightly_comparison_follows_renames_and_forgets_what_is_retired(store):
    add(store, -9, result("x", 1, "tvm"), tools=[tool("tvm")])
    add(store, -8, result("x", "crash", "tvm"), tools=[tool("tvm")])
    add(store, -1, *timed(0, retired=1))
    for day in range(25):
        add(store, day, *timed(day, a=30 if day < 15 else 10, b=10))
    assert changes(store) == {"a": "same", "b": "same"}
    add(store, 25, result(case("renamed", "a"), 25), *timed(25, b=10), label="tonight")
    assert changes(store) == changes(store, "tonight") == {"renamed": "slower", "b": "same"}
    assert "more than 24 hours before the newest run: 1" in response(store).notes[0]
    assert changes(store, hours=1000, tool="tvm") == {"x": "broken"}


def test_a_night_of_two_suites_is_compared_whole(store):
    timeout = {"events": [failed_round("timeout", "no answer")], "outcome": "timeout"}
    add(store, 0, *timed(0, a=10, big=10))
    add(store, 0.1, *timed(0, b=10))
    add(store, 0.9, *timed(1, a=30), cases=[case("a"), case("big")], **timeout)
    add(store, 1, *timed(1, b=10))
    assert changes(store) == {"a": "slower", "big": "broken", "b": "same"}


def test_which_metrics_are_compared(store):
    for day, size in enumerate([10**8, 10**9]):
        timings = [Timing(name=n, nanoseconds=[size] * 9) for n in ("run", "compile", "import")]
        add(store, day, result("a", timings=timings, peak_memory_bytes=size))
    assert changes(store) == dict.fromkeys(["a", "a compile", "a peak_memory"], "slower")
    assert changes(store, metrics=["import"]) == {"a import": "slower"}
    with pytest.raises(BadInput, match="no result here has the metric 'improt'"):
        changes(store, metrics=["improt"])


def test_one_run_a_side_cannot_tell_a_small_change(store):
    for day, milliseconds in enumerate([10, 11.5]):
        add(store, day, result("a", milliseconds))
    assert changes(store) == {"a": "too_noisy"}


def test_unvalidated_times_are_compared_but_not_those_of_a_failure_or_beside_a_fault(store):
    def undecided(name, nanoseconds, timing="run"):
        return result(name, "undecided", timings=[Timing(name=timing, nanoseconds=[nanoseconds])])

    add(store, 0, undecided("a", 10**9), undecided("failed", 10**8, "compile"))
    add(store, 1, undecided("a", 10**9), result("flaky", 1), result("flaky", "wrong-result"))
    add(store, 2, undecided("a", 10**10), undecided("failed", 10**9, "compile"), result("flaky"))
    assert changes(store) == {"a": "slower", "failed": "same", "flaky": "fixed"}
    assert response(store).notes == ["Series with no timing to compare on one side: 1."]


def test_verdicts_of_any_mode(store):
    table = {
        ("ok", "wrong-result"): "newly_wrong",
        ("unsupported", "wrong-shape"): "newly_wrong",
        ("crash", "wrong-result"): "newly_wrong",
        ("ok", "crash"): "broken",
        ("ok", "unsupported"): "broken",
        ("unsupported", "error"): "broken",
        ("wrong-result", "ok"): "fixed",
        ("unsupported", "ok"): "fixed",
        ("wrong-result", "timeout"): "still_failing",
        ("wrong-result", "unsupported"): "same",
        ("ok", "undecided"): "same",
        ("wrong-result", "undecided"): "same",
        ("ok", "ok"): "same",
    }
    runs = [
        add(store, day, *(result(str(pair), pair[day]) for pair in table), mode="check")
        for day in (0, 1)
    ]
    assert changes(store, runs[0][:8], runs[1]) == {str(k): v for k, v in table.items()}


def test_a_case_that_fails_from_its_first_run_is_a_fault_once(store):
    first = {"wrong-result": "newly_wrong", "crash": "broken", "unsupported": "only_after"}
    results = [result(verdict, verdict) for verdict in first]
    other = add(store, -9, result("a", tool="tvm"), tools=[tool("tvm")], label="old")
    add(store, 0, *results, label="new")
    assert changes(store) == first
    add(store, 1, *results, result("added", "wrong-shape"), label="newer")
    assert changes(store) == changes(store, "new", "newer")
    assert (changes(store)["added"], changes(store)["crash"]) == ("newly_wrong", "still_failing")
    add(store, 2, result("a", tool="tvm"), tools=[tool("tvm")], label="new")
    assert changes(store, other, "new")["crash"] == "only_after"


@pytest.mark.parametrize(
    ("verdict", "outcome", "change"),
    [("timeout", "timeout", "broken"), ("unsupported", "undefined", "only_after")],
)
def test_a_first_run_that_leaves_no_result_is_a_fault_unless_it_was_refused(
    store, verdict, outcome, change
):
    add(store, 0, events=[failed_round(verdict, "no")], outcome=outcome)
    assert changes(store) == {f"the run ({outcome})": change}


def test_one_sample_of_a_short_time_is_said_to_show_little(store):
    for day, slow in enumerate([10**4, 10**6]):
        times = {"slow": [slow], "flat": [10**4], "repeated": [10**4] * 9, "long": [10**9]}
        timings = {name: [Timing(name="run", nanoseconds=ns)] for name, ns in times.items()}
        add(store, day, *(result(name, timings=own) for name, own in timings.items()))
    warned = {d.name for d in response(store).differences if "one or two samples" in d.message}
    assert warned == {"slow", "flat"}


def test_a_round_that_fails_or_times_out_breaks_what_it_left_without_a_result(store):
    timeout = {"events": [failed_round("timeout", "no answer in 5 s")], "outcome": "timeout"}
    cases = [case("small"), case("big")]
    add(store, 0, *timed(0, small=1, big=9, unasked=1))
    add(store, 1, result("small", 1), cases=cases, **timeout)
    found = changes(store)
    assert (found["big"], found["unasked"]) == ("broken", "only_before")
    assert response(store).differences[0].message == "run big: no answer in 5 s"
    add(store, 2, result("small", 1), cases=cases, **timeout)
    assert changes(store)["big"] == "still_failing"
    add(store, 3, *timed(3, small=1, big=9), cases=cases)
    assert Change.CHANGE_FIXED in [d.change for d in response(store).differences]
    add(store, 4, result("small", 1), cases=cases, outcome="interrupt")
    assert changes(store)["big"] == "only_before"


def test_a_failure_counts_even_if_it_costs_no_old_result_unless_the_eval_judged_it(store):
    add(store, 0, result("a"))
    refusal = [failed_round("unsupported", "no such op"), Event(analysis=Analysis(round_id=1))]
    add(store, 1, result("a"), result("b", "unsupported"), events=refusal, outcome="failure")
    assert "broken" not in changes(store).values()
    events = [failed_round("error", "out of memory")]
    add(store, 2, result("a"), result("b", "unsupported"), events=events, outcome="failure")
    assert changes(store)["the run (failure)"] == "broken"


def test_unlike_machines_are_never_compared_silently(store):
    old, new = add(store, 0, result("a", 1)), add(store, 1, result("a", 9), machine="laptop")
    with pytest.raises(
        BadInput, match=r"machine 'box', and .* on 'laptop'; pass --across-machines"
    ):
        changes(store, old, new)
    assert changes(store, old, new, across_machines=True) == {"a": "slower"}
    assert changes(store, across_machines=True) == {"a": "slower"}
    assert changes(store) == {"a": "only_after"}
    assert any("other machines were not compared" in note for note in response(store).notes)
    unknown = [add(store, day, result("a"), machine="") for day in (2, 3)]
    assert "no record of their machine" in response(store, *unknown).notes[0]


def test_a_dropped_identifier_joins_the_sides(store):
    add(store, 0, result(case("a", batch=1), 1), tools=[tool(threads=2)], label="old")
    add(store, 1, result("a", 9), label="new")
    with pytest.raises(BadInput, match="no eval and tool in common"):
        changes(store, "old", "new")
    for name in ("tool_id.threads", "batch"):
        rules.set_rule(store, IdentifierRule(name=name, dropped=True))
    assert changes(store, "old", "new") == {"a": "slower"}


def test_sides_that_are_unknown_or_ambiguous(store):
    with pytest.raises(BadInput, match="no runs to compare"):
        changes(store)
    add(store, 0, run_id="abcd" + "0" * 28, label="2.0")
    add(store, 1, run_id="abcd" + "1" * 28, label="night", tools=[tool(version="2.0")])
    for sides, reason in [
        (("nihgt", "night"), "no run, label or version 'nihgt'; the latest labels are night, 2.0"),
        (("%", "night"), "no run, label or version '%'"),
        (("label:1.0", "night"), "no label '1.0'"),
        (("abcd", "night"), "starts the IDs of several runs"),
        (("2.0", "night"), "both a label and a version; say label:2.0 or version:2.0"),
        (("abcd1", "night"), "no run that is not also of label night"),
    ]:
        with pytest.raises(BadInput, match=reason):
            changes(store, *sides)


def test_a_finding_is_new_once_and_only_a_replay_fixes_it(store):
    fuzz(store, 0, "1.9", {"id": "a"}, {"id": "quiet"})
    fuzz(store, 2, "1.9")
    fuzz(store, 4, "1.10", {"id": "a2", "aliases": ["a"]}, {"id": "b"})
    assert (
        changes(store)
        == changes(store, "1.9", "1.10")
        == {"a2": "still_failing", "b": "new_finding"}
    )
    replay(store, 6, "1.11", a2="ok", b="crash")
    assert changes(store) == {"a2": "fixed", "b": "still_failing"}
    fuzz(store, 8, "1.12", {"id": "a"})
    (again,) = response(store).differences
    assert (again.change, again.message) == (Change.CHANGE_NEW_FINDING, "it was fixed in 1.11")


def test_a_finding_may_be_found_and_fixed_in_one_night_unless_the_build_is_the_same(store):
    fuzz(store, 0, "dev", {"id": "a"})
    replay(store, 0.1, "dev", a="ok")
    assert changes(store)["a"] == "fixed"
    replay(store, 2, "dev", a="ok")
    assert "a" not in changes(store)
    fuzz(store, 4, "dev", {"id": "a"}, label="commit")
    replay(store, 4.1, "dev", "commit", a="ok")
    assert changes(store)["a"] == "new_finding"


def test_a_replay_on_an_older_release_neither_hides_a_finding_nor_makes_it_new_again(store):
    for day, change in [(0, "new_finding"), (2, "still_failing")]:
        fuzz(store, day, "1.10", {"id": "a"})
        replay(store, day + 0.1, "1.9", a="ok")
        assert changes(store)["a"] == change


def test_findings_merge_across_runs_and_have_a_status_in_each_version(store):
    fuzz(store, 0, "1.9", {"id": "a", "nodes": 9, "artifacts": {"model.onnx": b"large"}})
    fuzz(store, 1, "1.9", {"id": "b", "minimal": True, "artifacts": {"model.onnx": b"small"}})
    fuzz(store, 2, "1.9", {"id": "c", "aliases": ["b", "a"]}, {"id": "other"})
    replay(store, 3, "1.10", b="ok", unheard_of="ok")
    replay(store, 4, "1.8", a="ok", c="wrong-result")
    fuzz(store, 5, "1.11")
    other, merged = bugs.bugs(store)
    assert (other.id, other.versions) == ("other", {"1.9": "seen"})
    assert (merged.id, merged.ids, merged.count) == ("a", {"a", "b", "c"}, 3)
    assert list(merged.versions.items()) == [("1.8", "seen"), ("1.9", "seen"), ("1.10", "fixed")]
    assert merged.status == "fixed"
    assert store.artifacts(merged.artifacts) == {"model.onnx": b"small"}
