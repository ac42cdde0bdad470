"""The server's manners, over real HTTP."""

import http.client
import socket
import subprocess
import sys
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest

from diffbench.web.paths import file_slug, slug
from web.showcase import HOSTILE


def ask(url, path, method="GET", **headers):
    with closing(http.client.HTTPConnection(urlsplit(url).netloc)) as connection:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.headers, answer.read().decode(errors="replace")


@pytest.mark.parametrize(
    "path",
    [
        "/nothing",
        "/series/0123456789abcdef.html",
        "/series/no-such_id/metric.html",
        "/findings/0123456789ab.html",
        "/files/abc/repro.py",
        "/runs/0123.html",
        "/runs.3.html",
        "/runs.99999999999999999999.html",
        "/index.2.html",
        "/machines/other.html",
        "/evals/other/lse.html",
        "/operators/other/abs.html",
        "/series-of/other.html",
        "/../static/style.css",
        "/%2e%2e/site.py",
        "/runs/%00.html",
        "/%3Cb%20id=x%3E.html",
    ],
)
def test_what_is_not_there_gets_a_page_that_says_so(served, path):
    status, headers, text = ask(served, path)
    assert (status, headers.get_content_type()) == (404, "text/html")
    assert "<h1>Not Found</h1>" in text and "<b id=x>" not in text


def test_it_only_reads(served):
    assert ask(served, "/", "HEAD")[::2] == (200, "")
    assert {ask(served, "/", verb)[0] for verb in ("POST", "PUT", "DELETE", "OPTIONS")} == {405}


def test_it_answers_only_to_this_machines_own_names(served):
    hosts = ("localhost:9", "[::1]:9", "rebound.example", "127.0.0.1.rebound.example")
    assert [ask(served, "/", Host=host)[0] for host in hosts] == [200, 200, 400, 400]
    port = urlsplit(served).port
    listeners = [c.laddr for c in psutil.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {address.ip for address in listeners if address.port == port} == {"127.0.0.1"}


def test_a_page_may_run_no_script_and_an_artifact_is_no_page(served):
    policy = ask(served, "/")[1]["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "script" not in policy
    _, headers, text = ask(served, f"/files/{slug(HOSTILE)}/{file_slug('../../page.html')}")
    assert (text, headers["Content-Type"]) == ("<b id=x>", "application/octet-stream")
    assert headers["Content-Disposition"] == "attachment"
    assert headers["X-Content-Type-Options"] == "nosniff"


def test_a_search_stays_text(served):
    status, _, text = ask(served, "/series.html?q=%22%3E%3Cb+id%3Dx%3E%27--%00%ff")
    assert status == 200 and "No series matches" in text and "<b id=x>" not in text


def test_a_busy_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for command in (["dashboard", "--port"], ["serve", "bench", "--dashboard"]):
            assert f"port {port}: it is in use" in cli.refusal(*command, port)


def test_a_bench_serves_the_dashboard_and_the_report_of_its_own_store(cli, serving):
    address = f"unix:{cli.folder}/bench.sock"
    flags = ["--tool", "manual", "--jobs", 1, "--listen", address, "--db", cli.folder / "own.db"]
    with serving(cli, "serve", "bench", "--dashboard", 0, *flags) as url:
        ran = cli.json("run", "--eval", "hello", "--tool", "manual", "--remote", address, status=0)
        page = f"runs/{ran['runs'][0]['id']}.html"
        cli.json("report", "--out", "out", "--remote", address, status=0)
        assert ask(url, f"/{page}")[::2] == (200, (cli.folder / "out" / page).read_text())


def test_no_other_command_loads_the_web():
    modules = "diffbench.cli.main, diffbench.cli.commands.serve, diffbench.intermediary.service"
    script = f"import sys, {modules}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "diffbench.history.store" in loaded
    assert not {"diffbench.web", "jinja2", "starlette", "uvicorn"} & {*loaded}
