"""Which workloads the options choose, what identifies them, and which options are refused."""

import numpy as np
import pytest

from diffbench.sdk import plugins
from diffbench.sdk.errors import BadInput
from diffbench.sdk.identity import digest
from diffbench.sdk.values import decode_struct, encode


def make(name, **options):
    return plugins.find("eval", name).load()(options)


def keys(job):
    return {case.name: digest(decode_struct(case.identifiers)) for case in job.cases()}


def inputs(job):
    return {label: encode(type(job).generate(**given)) for label, given in job.workloads.items()}


# A digest that changes here breaks every stored series of that eval.
@pytest.mark.parametrize(
    ("name", "count", "pinned"),
    [
        ("hello", 8, "a3517cc3b872"),
        ("gmm", 52, "1a1226bb5a8f"),
        ("ba", 30, "bb245c8645e0"),
        ("ht", 28, "7a0a10a24f99"),
        ("lstm", 18, "db6f55491f3c"),
        ("kmeans", 26, "e0e0480c151f"),
        ("det", 14, "dc2fb83e59f1"),
        ("llsq", 26, "cd5dd7d9392a"),
        ("lse", 22, "66effe987edf"),
        ("ode", 24, "5705a99f6baa"),
        ("particle", 4, "845def6a36e2"),
        ("saddle", 12, "037affe8402f"),
    ],
)
def test_identifiers_are_pinned_and_unique(name, count, pinned):
    cases = keys(make(name))
    assert len(make(name).cases()) == len(set(cases.values())) == count
    assert digest({"keys": sorted(cases.values())})[:12] == pinned


# If one of these changes, so must the eval's `generator_id`.
@pytest.mark.parametrize(
    ("name", "key", "total"),
    [
        ("gmm", "l", 0.320697),
        ("ba", "feat", 977.703382),
        ("ht", "points", -39.647218),
        ("lstm", "state", 27.056170),
        ("kmeans", "centroids", 30.572237),
        ("det", "A", 7.620176),
        ("llsq", "x", 14.794619),
        ("lse", "x", 1251.141639),
        ("ode", "x", 494.692137),
    ],
)
def test_generators_are_pinned(name, key, total):
    job = make(name, quick=True)
    argument = type(job).generate(**next(iter(job.workloads.values())))
    assert np.sum(argument.get("data", argument)[key]) == pytest.approx(total, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "options", "descriptions"),
    [
        ("gmm", {"d": [10, 2], "k": [5, 25], "n": 9}, "2_5_9 10_5_9 2_25_9 10_25_9"),
        ("ba", {"min": 20}, "ba20_n13682_m4456117_p2987644"),
        ("ba", {"max": 2}, "ba1_n49_m7776_p31843 ba2_n21_m11315_p36455"),
        ("ht", {"min": 11}, "hand11_t26_c51200 hand12_t26_c100000"),
        ("ht", {"min": 2, "quick": True}, "hand2_t26_c192"),
        ("lstm", {"c": [8]}, "l=2,c=8 l=4,c=8 l=6,c=8"),
        ("kmeans", {"n": [100], "d": [2]}, "k=10,n=100,d=2 k=100,n=100,d=2"),
        ("det", {"l": [6, 3, 6], "quick": True}, "6 3"),
        ("llsq", {"n": [33]}, "n=33,m=128"),
        ("lse", {"quick": True}, "n=2500 n=20000 n=100,min=720,max=725"),
        ("ode", {"n": [5]}, "n=5,s=1 n=5,s=10 n=5,s=100"),
        ("particle", {}, "w=0"),
        ("saddle", {}, "w=0 start=-0.1,0.3 start=2,-3"),
    ],
)
def test_descriptions_and_order(name, options, descriptions):
    assert list(make(name, **options).workloads) == descriptions.split()


@pytest.mark.parametrize(
    ("name", "one", "several"),
    [
        ("gmm", {"d": [4]}, {"d": [2, 4]}),
        ("ba", {"min": 2, "max": 2}, {"max": 3}),
        ("ht", {"min": 2, "max": 2}, {"max": 3}),
        ("lstm", {"c": [9]}, {"c": [5, 9]}),
        ("kmeans", {"d": [3]}, {"d": [2, 3]}),
        ("det", {"l": [4]}, {"l": [3, 4]}),
        ("llsq", {"m": [4]}, {"m": [3, 4]}),
        ("lse", {"n": [9]}, {"n": [5, 9]}),
        ("ode", {"n": [9]}, {"n": [5, 9]}),
    ],
)
def test_an_input_and_its_key_depend_on_the_seed_and_its_own_sizes(name, one, several):
    alone = make(name, quick=True, **one)
    among = make(name, quick=True, min_runs=3, min_seconds=2, no_validation=True, **several)
    reseeded = make(name, quick=True, seed=1, **one)
    for view in (keys, inputs):
        ours, more, others = view(alone), view(among), view(reseeded)
        assert ours and all(others[label] != ours[label] == more[label] for label in ours)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gmm", {"m": 1}),
        ("gmm", {"gamma": 2}),
        ("ht", {"model": "small"}),
        ("ht", {"variant": "simple"}),
        ("ht", {"mirrored": True}),
        ("lse", {"min": -1}),
    ],
)
def test_an_option_that_changes_an_input_changes_its_key(name, options):
    assert make(name, **options).cases()[0].identifiers != make(name).cases()[0].identifiers


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("hello", {"min_runs": 2}, "unknown field `min_runs`"),
        ("lse", {"n": [0]}, ">= 1"),
        ("lse", {"n": [10, 10**9]}, "n=1000000000 would take 7.45 GiB; a message holds 1 GiB"),
        ("lse", {"min": 2}, "--min 2 is above --max 1"),
        ("lse", {"min_seconds": float("nan")}, "min_seconds"),
        ("lse", {"min_runs": 0}, "min_runs"),
        ("lse", {"seed": -1}, "seed"),
        ("gmm", {"gamma": 0}, "gamma"),
        ("gmm", {"d": [10**5]}, "a message holds 1 GiB"),
        ("gmm", {"d": [1], "k": [10**5], "n": 10**5}, "the limit is 100,000,000"),
        ("ba", {"max": 21}, "<= 20"),
        ("ht", {"min": 3, "max": 2}, "--min 3 is above --max 2"),
        ("ht", {"model": "huge"}, "huge"),
        ("lstm", {"c": [1]}, ">= 2"),
        ("lstm", {"c": [10**6]}, "the limit is 500,000"),
        ("kmeans", {"k": [9], "n": [8]}, "9 clusters need more than 8 points"),
        ("det", {"l": [17]}, "<= 16"),
        ("llsq", {"n": [1]}, ">= 2"),
        ("llsq", {"n": [10**10]}, "the limit is 100,000,000"),
        ("ode", {"s": [2 * 10**9]}, "operations; the limit is 1,000,000,000,000"),
        ("ode", {"n": [*range(1, 100)], "s": [*range(1, 100)]}, "9,801 workloads; the limit is"),
    ],
)
def test_bad_options_are_refused(name, options, reason):
    with pytest.raises(BadInput, match=reason):
        make(name, **options)
