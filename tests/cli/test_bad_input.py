"""Each mistake gets one line that names the cause, a non-zero status, and no traceback."""

import socket
import subprocess
import sys

import numpy as np
import onnx
import pytest

RELU = "g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (None, "No such file"),
        (lambda whole: b"", "the file is empty"),
        (lambda whole: whole[: len(whole) // 2], "truncated"),
        (lambda whole: b"<html>Not found</html>", "not an ONNX model"),
        (lambda whole: b"version https://git-lfs.example/spec/v1", "git lfs pull"),
    ],
)
def test_a_bad_model_file(cli, write_model, damage, cause):
    if damage:
        (cli.folder / "bad.onnx").write_bytes(damage(write_model(RELU).read_bytes()))
    line = cli.refusal("check", "bad.onnx")
    assert "bad.onnx" in line and cause in line


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 2), np.float32), "must have shape [2, 3], not [3, 2]"),
        (np.zeros((2, 3)), "must have dtype float32, not float64"),
        (np.array([{}]), "not a whole NumPy file of plain arrays"),
    ],
)
def test_a_bad_input(remote, write_model, array, cause):
    np.save(remote.folder / "x.npy", array)
    assert cause in remote.refusal("check", write_model(RELU), "--input", "x.npy")


def test_an_invalid_model_accuses_nobody(remote, write_model):
    model = write_model("g (float[2] a, float[3] b) => (float[2] y) { y = Add(a, b) }")
    assert "not valid ONNX" in remote.refusal("check", model)


@pytest.mark.parametrize(("location", "cause"), [("../w", "outside its folder"), ("w", "missing")])
def test_external_data_that_cannot_be_used(cli, write_model, location, cause):
    path = write_model("g () => (float[1] y) <float[1] w = {1}> { y = Relu(w) }", "in/m.onnx")
    (cli.folder / "w").write_bytes(bytes(4))
    model = onnx.load(path)
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value=location)
    path.write_bytes(model.SerializeToString())
    assert cause in cli.refusal("check", path)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fuzz", "--tool", "tmv"], "unknown tool 'tmv'"),
        (["fuzz", "--tool", "onnxruntime:device=tpu"], "tpu"),
        (["fuzz", "--seconds", "0"], "above 0"),
        (["fuzz", "--known", "absent.txt"], "absent.txt"),
        (["fuzz", "--out", "/dev/null/findings"], "not a writable folder"),
        (["generate", "--min-nodes", "9", "--max-nodes", "3"], "is above max_nodes"),
        (["generate", "--pick-rate", "2"], "between 0 and 1"),
        (["runs", "--db", "absent/store.db"], "cannot open the store"),
        (["compare", "--db", "nihgtly.db"], "nihgtly.db: there is no such file"),
        (["report", "--out", "site", "--db", "nihgtly.db"], "there is no such file"),
        (["recheck"], "no such folder"),
        (["recheck", "0123456789ab"], "findings/ has no finding 0123456789ab"),
        (["fuzz", "--tool", "tvm,onnxruntime"], "give --tool once for each"),
        (["generate", "-o", "models"], "did you mean --out?"),
        (["fuz"], "unknown command 'fuz'; did you mean fuzz?"),
        (["fuzz", "--second=5"], "did you mean --seconds? (see diffbench fuzz --help)"),
        (["fuzz", "tvm"], "arguments: tvm (see diffbench fuzz --help)"),
        (["stdio", "tool", "manual", "--quick"], "an eval's own flags follow --"),
        (["serve", "tool", "manual", "--listen", "0.0.0.0:0"], "without a token"),
    ],
)
def test_bad_usage(cli, arguments, cause):
    assert cause in cli.refusal(*arguments)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["fuzz", "--ops", "Add,Rleu"], "did you mean Relu"),
        (["fuzz", "--tool", "onnxruntime:opt=fast"], "one of off, basic"),
        (["fuzz", "--tool", "manual"], "needs ONNX"),
        (["runs", "f00"], "no run 'f00'"),
    ],
)
def test_bad_usage_that_only_the_bench_can_see(remote, arguments, cause):
    assert cause in remote.refusal(*arguments)


def test_a_dead_address(cli):
    # Bound and not listening, so that no other program can have the port.
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{dead.getsockname()[1]}"
        assert address in cli.refusal("fuzz", "--tool", f"grpc://{address}", "--jobs", "1")
        assert address in cli.refusal("fuzz", "--remote", address)


def test_help_loads_nothing_heavy(cli):
    command = [sys.executable, "-X", "importtime", *cli.command("--help")]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "diffbench.cli.parser" in loaded
    assert loaded.isdisjoint({"numpy", "grpc", "onnx", "rich", "sqlalchemy"})


EXPAND = "g (float[1] x) => (float[{0}] y) <int64[2] s = {{{1}}}> {{ y = Expand(x, s) }}"


def test_no_model_stops_the_later_ones(remote, write_model):
    latin = write_model(RELU.replace("x", "xQ"), "latin.onnx")
    latin.write_bytes(latin.read_bytes().replace(b"xQ", b"x\xe9"))
    (remote.folder / "empty").mkdir()
    texts = {
        "inputs take 1,049 MiB": "g (uint8[1100000000] x) => (int64[1] y) { y = Shape(x) }",
        "outputs take 1,526 MiB": EXPAND.format("20000,20000", "20000,20000"),
        "too large for the judge": EXPAND.format("?,?", "200000000,200000000"),
        "ONNX: Neg reads 't'": "g (float[2] x) => (float[2] y) { y = Neg(t) t = Relu(x) }",
    }
    bad = [write_model(text, f"{number}.onnx") for number, text in enumerate(texts.values())]
    done = remote("check", latin, "empty", *bad, write_model(RELU), "--tool", "onnxruntime")
    assert done.returncode == 2 and "decided 100%" in done.stdout
    for cause in ("not UTF-8", "has no model.onnx", *texts):
        assert cause in done.stderr


def test_json_is_printed_although_nothing_can_be_read(cli):
    assert cli.json("check", "absent.onnx", status=2)["cases"] == []


@pytest.mark.parametrize(
    ("descr", "shape", "cause"),
    [("|S1", (2,), "not UTF-8"), ("|V2", (1,), "bfloat16"), ("<f4", (2**58,), "fit in memory")],
)
def test_a_numpy_file_that_cannot_be_sent(cli, write_model, descr, shape, cause):
    with (cli.folder / "x.npy").open("wb") as file:
        header = {"descr": descr, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        file.write(b"\xe9b")
    assert cause in cli.refusal("check", write_model(RELU), "--input", "x.npy")


def test_truncated_external_data(remote, write_model):
    path = write_model("g () => (float[4] y) { y = Relu(w) }")
    model = onnx.load(path)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(4, np.float32), "w"))
    onnx.save(model, path, save_as_external_data=True, location="w", size_threshold=0)
    (remote.folder / "w").write_bytes(bytes(6))
    assert "truncated: 6 of 16 bytes" in remote.refusal("check", path)


def test_a_live_socket_is_not_taken_over(cli, monkeypatch):
    # A relative path, since a socket's may be only about 100 bytes long.
    monkeypatch.chdir(cli.folder)
    with socket.socket(socket.AF_UNIX) as live:
        live.bind("live.sock")
        live.listen()
        assert "in use" in cli.refusal("serve", "tool", "manual", "--listen", "unix:live.sock")
