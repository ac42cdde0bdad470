"""Real Dask clusters on loopback, with TLS configured as docs/scale-out.md says."""

import json
import os
import re
import signal
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pytest
import trustme
from benchmarks.cluster import running
from hypothesis import given, settings
from hypothesis import strategies as st

import planted
import waiting
from diffbench.cli.cluster.ranges import Untested
from diffbench.cli.tested import joined
from diffbench.v1 import result_pb2
from diffbench.v1.intermediary_pb2 import Event

GUIDE = Path(__file__).parents[2] / "docs" / "scale-out.md"
SMALL = ["--ops", "Relu,Add,Neg,Abs", "--max-nodes", 3, "--seed", 1]
FAULTY = ["--tool", "planted:fault=exception", *SMALL]
# Loaded by every Python process of a cluster. Dask learns its own address, unless it is given one,
# by connecting a socket toward a public one. This stops that, and leaves a record.
WATCH = """
import os, sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.bind") and isinstance(arguments[1], tuple):
        with open(os.path.join(os.path.dirname(__file__), "hosts"), "a") as hosts:
            print(repr(arguments[1][0]), file=hosts)
        if arguments[1][0] not in ("127.0.0.1", "::1"):
            raise RuntimeError(f"{event} {arguments[1]}")

sys.addaudithook(watch)
"""


until = partial(waiting.until, seconds=120, pause=0.2)


def have_ended(processes):
    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(has_ended, processes))


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    folder = tmp_path / "dask"
    folder.mkdir()
    authority = trustme.CA()
    certificate = authority.issue_cert("diffbench.test")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    certificate.private_key_pem.write_to_path(folder / "key.pem")
    configuration = re.search(r"```yaml\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    (folder / "dask.yaml").write_text(configuration.replace("/etc/dask", str(folder)))
    (folder / "sitecustomize.py").write_text(WATCH)
    monkeypatch.setenv("DASK_CONFIG", str(folder / "dask.yaml"))
    monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    with running(folder, "tls") as cluster:
        cluster.folder = folder
        yield cluster
    assert set((folder / "hosts").read_text().split()) - {"'::1'"} == {"'127.0.0.1'"}


@pytest.fixture
def dask_client(cluster):
    from distributed import Client, Security

    files = {"ca_file": "ca.pem", "client_cert": "cert.pem", "client_key": "key.pem"}
    security = Security(**{f"tls_{key}": str(cluster.folder / name) for key, name in files.items()})
    with Client(cluster.address, security=security, set_as_default=False, timeout=60) as client:
        yield client


@pytest.fixture
def launch(cluster, remote, tmp_path):
    """Starts a campaign, whose `reaches` and `says` wait for a condition and for a message."""
    campaigns = []

    def launch(*arguments):
        errors = tmp_path / f"{len(campaigns)}.err"
        command = remote.command("fuzz", "--scheduler", cluster.address, "--json", *arguments)
        with errors.open("w") as file:
            campaign = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=file)
        campaigns.append(campaign)

        def reaches(condition):
            until(lambda: campaign.poll() is not None or condition())
            assert condition(), errors.read_text()

        campaign.reaches = reaches
        campaign.says = lambda text: reaches(lambda: text in errors.read_text())
        return campaign

    yield launch
    for campaign in campaigns:
        campaign.kill()
        campaign.communicate()


def ending(campaign):
    output, _ = campaign.communicate(timeout=120)
    return campaign.returncode, json.loads(output)


def test_workers_come_and_go_and_each_seed_is_tested_once(
    cluster, dask_client, launch, bench, tmp_path
):
    def models():
        runs = [run for run in bench.runs() if run.label == str(tmp_path)]
        return runs[0].counters.get("models", 0) if runs else 0

    count = 400
    campaign = launch(*FAULTY, "--count", count, "--label", tmp_path)
    campaign.says("Waiting for a worker")
    first = cluster.add_worker("--no-nanny")
    campaign.reaches(lambda: jobs_that_reported(dask_client))
    # Frozen, it holds on to a range that the next worker can get only through its loss.
    first.send_signal(signal.SIGSTOP)
    campaign.says("new   ")
    assert len(list(tmp_path.glob("findings/*/repro.py"))) == 1

    planted.package(older := tmp_path / "older", "diffbench", version="0.0.1")
    cluster.add_worker("--no-nanny", PYTHONPATH=f"{older}:{os.environ['PYTHONPATH']}")
    second = cluster.add_worker("--no-nanny")
    campaign.says("is refused: it has diffbench 0.0.1, and this is")
    campaign.reaches(lambda: models() >= count - 128 and len(jobs_that_reported(dask_client)) == 2)
    stacks = [p for w in (first, second) for p in psutil.Process(w.pid).children(recursive=True)]
    first.kill()

    status, document = ending(campaign)
    assert (status, document["tested"], document["models"]) == (1, [[0, count]], count)
    (finding,) = bench.findings(document["run"], with_artifacts=True)
    assert [entry["id"] for entry in document["findings"]] == [finding.id]
    assert "repro.py" in finding.artifacts
    # The late worker was told of the bug, and did not reduce it again.
    assert sum(is_write_up for _, is_write_up, _ in published(dask_client)) == 1
    assert len(stacks) >= 6
    until(lambda: have_ended(stacks))
    assert second.poll() is None


def published(dask_client):
    for _, (*_, job, serialized) in dask_client.get_events("diffbench"):
        event = Event.FromString(serialized)
        yield event.HasField("report"), bool(event.finding.artifacts), job


def jobs_that_reported(dask_client):
    return {job for is_report, _, job in published(dask_client) if is_report}


def test_a_campaign_ends_on_ctrl_c_and_on_a_task_that_keeps_failing(
    cluster, dask_client, launch, bench
):
    cluster.add_worker()
    campaign = launch("--tool", "onnxruntime", *SMALL, "--seconds", 1000)
    campaign.reaches(lambda: jobs_that_reported(dask_client))
    # The nanny tunes malloc for its worker. The tools must run as they do in a local campaign.
    (pid,) = dask_client.run(os.getpid).values()
    worker = psutil.Process(pid)
    tuned = [p for p in (worker, *worker.children()) if "MALLOC_TRIM_THRESHOLD_" in p.environ()]
    assert tuned == [worker] and worker.children()
    campaign.says("Fuzzing onnxruntime")
    campaign.send_signal(signal.SIGINT)
    status, document = ending(campaign)
    assert status == 130
    assert sum(stop - start for start, stop in document["tested"]) == document["models"] > 0
    assert bench.log(document["run"])[-1].finished.outcome == result_pb2.OUTCOME_INTERRUPT

    breakage = "import diffbench.cli.cluster.station as s; s._Station.run_range = lambda *_: 1 / 0"
    dask_client.run(eval, f"exec({breakage!r})")
    campaign = launch("--tool", "onnxruntime", *SMALL, "--count", 10)
    status, document = ending(campaign)
    assert (status, document["tested"]) == (3, [])
    campaign.says("the task for seeds 0 to 4 failed each time that it was tried: division by zero")


def test_a_client_without_a_certificate_gets_nowhere(cluster, remote, monkeypatch):
    monkeypatch.delenv("DASK_CONFIG")
    assert "cannot use the Dask scheduler" in remote.refusal("fuzz", "--scheduler", cluster.address)


def test_jobs_are_the_workers_to_choose(cli):
    assert "--jobs" in cli.refusal("fuzz", "--scheduler", "tcp://127.0.0.1:1", "--jobs", 2)


@settings(max_examples=30, deadline=None)
@given(st.integers(1, 1000), st.integers(1, 5), st.randoms(use_true_random=True))
def test_ranges_cover_each_seed_once_however_much_is_handed_back(count, jobs, random):
    untested, out, tested = Untested(count), [], []
    while untested.count or out:
        while untested.count and len(out) < jobs:
            out.append(untested.take(jobs))
        seeds = out.pop(random.randrange(len(out)))
        cut = random.randint(0, len(seeds))
        tested.append(seeds[:cut])
        untested.put_back(seeds[cut:])
    assert joined(tested) == [range(count)]


def test_joining_shows_gaps_and_repeats():
    assert joined([range(1, 7, 2), range(0, 4, 2)]) == [range(4), range(5, 6)]
    assert joined([range(3), range(2, 5)]) == [range(3), range(2, 5)]
