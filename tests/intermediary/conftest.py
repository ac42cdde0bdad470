from contextlib import ExitStack

import pytest

from diffbench.intermediary.registry import Registry
from diffbench.intermediary.service import serve_intermediary
from diffbench.sdk.client import Client
from diffbench.sdk.serving import serve_eval, serve_tool
from intermediary.rig import LOCAL


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def start(tmp_path, stack):
    """A bench with the eval "e" and the tool "t". Each may be the target of a running service."""

    def served(serve, service):
        return service if isinstance(service, str) else stack.enter_context(serve(service, LOCAL))

    def start(eval_type, tool, database=str(tmp_path / "db"), dashboard=None, **terms):
        evals, tools = {"e": [served(serve_eval, eval_type)]}, {"t": served(serve_tool, tool)}
        service = serve_intermediary(Registry(evals, tools, **terms), database, LOCAL, dashboard)
        client = stack.enter_context(Client(stack.enter_context(service)))
        client.addresses = [client.address, *evals["e"], tools["t"]]
        return client

    return start
