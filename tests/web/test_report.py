"""A report's folder may also be the user's."""

import hashlib
import re

import pytest

from diffbench.cli.report_folder import MANIFEST, write_report
from diffbench.sdk.errors import BadInput, BenchFailure

FIRST = {"index.html": b"1", "runs/a.html": b"a", "series/s/compile.html": b"s"}


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != MANIFEST)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def test_no_name_reaches_a_files_name(written):
    assert {path.name for path in written.parent.iterdir()} == {"report"}
    paths = list(contents(written))
    assert all(re.fullmatch(r"[a-z0-9_/-]+(\.\d+)?\.[a-z]+", path) for path in paths)
    endings = {path.rpartition(".")[2] for path in paths if path.startswith("files/")}
    assert endings == {"onnx", "py", "md", "bin"}


def test_a_rerun_removes_its_own_stale_pages_and_nothing_else(tmp_path):
    write_report(tmp_path, (FIRST | {"runs/edited.html": b"e"}).items())
    own = {"notes.txt": b"n", "runs/mine.html": b"m", "runs/edited.html": b"edited"}
    for path, content in own.items():
        (tmp_path / path).write_bytes(content)
    assert write_report(tmp_path, [("index.html", b"2")]) == 1
    assert contents(tmp_path) == own | {"index.html": b"2"}
    assert not (tmp_path / "series").exists()


@pytest.mark.parametrize("blocker", ["index.html", "runs", "runs/a.html/notes.txt"])
def test_a_file_of_the_users_is_never_replaced(tmp_path, blocker):
    (tmp_path / blocker).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / blocker).write_bytes(b"mine")
    with pytest.raises(BadInput, match="would replace something that no report wrote"):
        write_report(tmp_path, FIRST.items())
    assert contents(tmp_path) == {blocker: b"mine"}


def test_a_link_is_not_followed_out_of_the_folder(tmp_path):
    for name in ("out", "elsewhere"):
        (tmp_path / name).mkdir()
    (tmp_path / "out/runs").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(BadInput, match="runs"):
        write_report(tmp_path / "out", FIRST.items())
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("path", ["../x.html", "{}/x.html", "a/../../x.html", ".git/x.py", ""])
def test_an_intermediarys_paths_are_not_trusted(tmp_path, path):
    write_report(tmp_path / "out", FIRST.items())
    before = contents(tmp_path)
    with pytest.raises(BenchFailure, match="sent a file with the path"):
        write_report(tmp_path / "out", [("index.html", b"2"), (path.format(tmp_path), b"x")])
    assert contents(tmp_path) == before


def test_a_manifests_paths_are_not_trusted(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "mine.txt").write_bytes(b"mine")
    line = f"{hashlib.sha256(b'mine').hexdigest()}  ../mine.txt\n"
    (tmp_path / "out" / MANIFEST).write_text(line)
    write_report(tmp_path / "out", FIRST.items())
    assert (tmp_path / "mine.txt").exists()


def test_a_file_is_no_folder(cli):
    (cli.folder / "out").write_text("mine")
    assert cli.refusal("report", "--out", "out") == "diffbench: out: File exists"
