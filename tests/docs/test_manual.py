"""Runs the commands and the code of every page, in their order, in a folder of its own.

A comment on the line before a block exempts it: `<!-- not run: WHY -->`, or `<!-- run by PATH -->`.
Its diffbench commands must still parse. Python that is quoted from the source must match it. Python
that begins with a file's name is saved under it, and entry points are installed.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest
from benchmarks.specimens import log_of_lse

import planted
from diffbench.cli.parser import build_parser, parse
from docs import brief

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
BLOCK = re.compile(
    r"(?:^<!-- (not run:|run by) (.+) -->\n)?^```(sh|python|toml)\n((?s:.*?))^```", re.M
)
SOURCES = ("services", "intermediary", "evals", "tools")
MODEL = """<ir_version: 10, opset_import: ["": 18]>
g (float[batch, 3] pixels) => (float[batch, 3] y) { y = Tanh(pixels) }"""

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
# Their ports are fixed, so these take turns.
SERVING = re.compile(r"^diffbench (serve|dashboard)", re.M)


def is_quoted(code):
    files = (path for root in SOURCES for path in (ROOT / root).rglob("*.py"))
    source = "".join(path.read_text() for path in files)
    return all(piece.strip() in source for piece in code.split("\n\n\n"))


@pytest.fixture(scope="session")
def belongings(tmp_path_factory):
    """What the manual takes its reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    onnx.save(onnx.parser.parse_model(MODEL), folder / "model.onnx")
    np.save(folder / "cat.npy", np.ones((4, 3), "float32"))
    (folder / "logs").mkdir()
    log_of_lse(folder / "logs" / "lse.jsonl", 2, 10)
    (folder / "bin").mkdir()
    (shim := folder / "bin" / "diffbench").write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-P", brief.__file__])} "$@"\n'
    )
    shim.chmod(0o755)
    return folder


def grouped(page):
    group = "ports" if SERVING.search(page.read_text()) else page.name
    return pytest.param(page, id=page.name, marks=pytest.mark.xdist_group(group))


@pytest.mark.parametrize("page", list(map(grouped, PAGES)))
def test_its_commands_and_code_run(page, belongings, tmp_path):
    folder = shutil.copytree(belongings, tmp_path / "reader")
    environment = os.environ | {
        "PATH": os.pathsep.join([f"{folder}/bin", str(brief.REAL.parent), os.environ["PATH"]]),
        "DIFFBENCH_DB": f"{folder}/results.db",
        "PYTHONPATH": os.pathsep.join([str(folder), os.environ["PYTHONPATH"]]),
        "PIP_NO_INDEX": "1",
    }
    try:
        for exemption, _, language, code in BLOCK.findall(page.read_text()):
            if exemption or (language == "python" and is_quoted(code)):
                continue
            if language == "toml":
                project = tomllib.loads(code).get("project", {})
                planted.package(folder, "reader", project.get("entry-points"))
                continue
            if named := re.match(r"# (\w+\.py)\n", code):
                (folder / named[1]).write_text(code)
            program = ["bash", "-ex", "-o", "pipefail"] if language == "sh" else [sys.executable]
            done = subprocess.run(
                [*program, "-c", code], cwd=folder, env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, code + done.stdout[-2000:] + done.stderr[-2000:]
    finally:
        brief.stop_servers(folder)


@each_page
def test_the_commands_that_are_not_run_parse(page):
    for exemption, reason, language, code in BLOCK.findall(page.read_text()):
        assert exemption != "run by" or (ROOT / reason).exists()
        if language == "python":
            compile(code, page.name, "exec")
        elif exemption:
            for line in re.findall(r"^ *diffbench (.*)", code.replace("\\\n", ""), re.M):
                parse(build_parser(), shlex.split(line.rstrip("& "), comments=True))


@each_page
def test_its_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
