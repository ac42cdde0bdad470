"""One browser, one store, one server and one report for the session."""

import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.request import urlopen

import pytest
from playwright.sync_api import sync_playwright

import installs
from conftest import Cli
from diffbench.history.store import Store
from web import showcase

CHROMIUM = Path("/usr/bin/chromium")


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM.exists():
        installs.missing("Chromium is not installed: apt-get install chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=CHROMIUM)) as browser,
    ):
        yield browser


@contextmanager
def _serving(cli, *arguments):
    with subprocess.Popen(cli.command(*arguments), stdout=subprocess.PIPE, text=True) as command:
        try:
            line = command.stdout.readline()
            assert line.startswith("Dashboard at http://127.0.0.1:")
            yield line.split()[-1]
        finally:
            command.terminate()
    assert command.returncode == 0


@pytest.fixture(scope="session")
def serving():
    """Runs a command that serves a dashboard, and yields its URL."""
    return _serving


@pytest.fixture(scope="session")
def filled(tmp_path_factory):
    path = tmp_path_factory.mktemp("showcase") / "store.db"
    with closing(Store(str(path))) as store:
        showcase.fill(store)
    return path


@pytest.fixture(scope="session")
def served(filled):
    with _serving(Cli(filled.parent), "dashboard", "--port", 0, "--db", filled) as url:
        # It waits for the comparison, so the front page will not have to reload itself.
        urlopen(f"{url}changes.html").close()
        yield url


@pytest.fixture(scope="session")
def written(filled):
    out = filled.parent / "some where" / "report"
    Cli(filled.parent).json("report", "--out", out, "--db", filled, status=0)
    return out
