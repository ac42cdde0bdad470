"""A module is all that a new backend or eval of this repository needs."""

import inspect
import os
import pkgutil
import re
import shutil
import uuid
from importlib import import_module
from pathlib import Path

import pytest

import planted
from diffbench.backends.compiler import Compiler
from diffbench.sdk import plugins
from diffbench.sdk.eval import Eval

ROOT = Path(__file__).parents[2]


def test_the_modules_that_contributing_shows_work_with_no_other_edit(cli, write_model):
    page, tree = (ROOT / "CONTRIBUTING.md").read_text(), cli.folder / "tree"
    for root in ("services", "evals"):
        shutil.copytree(ROOT / root, tree, dirs_exist_ok=True)
    for module in (tree / "diffbench/backends/mine.py", tree / "diffbench/evals/steady.py"):
        module.write_text(re.search(rf"# {module.name}\n(.*?)```", page, re.S)[1])
    # An editor's copy takes no name over.
    (tree / "diffbench/backends/.ipynb_checkpoints").mkdir()
    shutil.copy(tree / "diffbench/backends/mine.py", tree / "diffbench/backends/.ipynb_checkpoints")
    path = {"PYTHONPATH": os.pathsep.join([str(tree), os.environ["PYTHONPATH"]])}
    assert cli.json("list", status=0, **path) == {
        "evals": sorted([*plugins.installed("eval"), "steady"]),
        "tools": sorted([*plugins.installed("tool"), "mine"]),
    }
    model = write_model("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    cli.json("check", model, "--tool", "mine", status=0, **path)
    cli.json("run", "--eval", "steady -x 3", "--tool", "manual", status=0, **path)


@pytest.mark.parametrize(
    ("kind", "package", "base"),
    [("tool", "diffbench.backends", Compiler), ("eval", "diffbench.evals", Eval)],
)
def test_reading_the_source_finds_what_importing_it_would(kind, package, base):
    """If one is missed, state its `name` and its `id` as plain strings, each on its own line."""
    modules = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    declared = {
        member
        for module in modules
        for _, member in inspect.getmembers(import_module(module.name), inspect.isclass)
        if issubclass(member, base) and hasattr(member, "name")
    }
    points = plugins.installed(kind).values()
    found = {point.name: point.load() for point in points if point.module.startswith(package)}
    assert found == {member.name: member for member in declared}
    assert len({uuid.UUID(member.id) for member in declared}) == len(declared) == len(found)


def test_another_package_adds_names_and_takes_none_over(tmp_path, monkeypatch):
    points = {"theirs": "theirs:Theirs", "check": "theirs:Check"}
    planted.package(tmp_path, "theirs", {"diffbench.evals": points})
    monkeypatch.syspath_prepend(tmp_path)
    assert plugins.find("eval", "theirs").value == "theirs:Theirs"
    assert plugins.find("eval", "check").module.startswith("diffbench.evals.")
