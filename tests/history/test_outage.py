"""A real PostgreSQL that goes away while a run writes to it."""

import socket
import threading
import urllib.error
import urllib.request
from contextlib import closing

import pytest
from sqlalchemy import make_url

from diffbench.history.store import Store
from diffbench.sdk.errors import BenchFailure
from diffbench.v1.intermediary_pb2 import Event
from diffbench.v1.value_pb2 import Struct
from diffbench.web.server import serve_dashboard
from history.made_up import result, run
from intermediary.proxy import Proxy


def begin(store):
    started = run(0)[0][0].started
    started.run_id = "a" * 32
    return store.add_run(started, Struct())


def names(store):
    return [one.benchmark.name for one in store.results("a")]


def test_a_commit_whose_answer_is_lost_is_stored_once(postgres):
    url = make_url(postgres.new_store())
    with Proxy(f"{url.query['host']}/.s.PGSQL.5432") as network:
        host, port = network.address.split(":")
        url = url.difference_update_query(["host"]).set(host=host, port=int(port))
        with closing(Store(str(url), outage_seconds=30)) as store:
            network.break_after = b"COMMIT"
            recorder = begin(store)
            for name, last_words in (("a", b"COMMIT"), ("b", b"INSERT INTO events"), ("c", None)):
                assert not network.break_after
                network.break_after = last_words
                store.add_events(recorder, [Event(elapsed_nanoseconds=ord(name))], result(name))
            assert names(store) == ["a", "b", "c"]
            assert [event.elapsed_nanoseconds for event in store.events("a")] == [0, *b"abc"]


def test_a_write_waits_for_a_server_that_is_down_but_not_for_ever(postgres):
    location = postgres.new_store()
    listener = socket.create_server(("127.0.0.1", 0))
    page = f"http://127.0.0.1:{listener.getsockname()[1]}/runs.html"
    visit = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with (
        closing(Store(location, 60)) as store,
        closing(Store(location, 0.2)) as impatient,
        serve_dashboard(impatient, listener.detach()),
    ):
        recorder = begin(store)
        postgres.control("stop")
        restart = threading.Timer(0.3, postgres.control, ["start"])
        try:
            with pytest.raises(BenchFailure, match="cannot read the store"):
                names(store)
            with pytest.raises(urllib.error.HTTPError, match="503") as refusal:
                visit(page)
            refusal.value.close()
            with pytest.raises(BenchFailure, match="cannot write to the store"):
                impatient.add_events(recorder, [Event()], result("refused"))
        finally:
            restart.start()
        store.add_events(recorder, [Event()], result("a"))
        restart.join()
        assert names(store) == names(impatient) == ["a"]
        with visit(page) as response:
            assert b"aaaaaaaa" in response.read()
        with store.reading() as connection:
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
