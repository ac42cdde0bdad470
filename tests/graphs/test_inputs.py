import numpy as np
import onnx
import pytest

from diffbench.graphs.inputs import broken_formula, complete_feeds
from diffbench.graphs.ir import Case
from diffbench.graphs.serde import from_model

ENCODER = """
(int64[batch,seq] input_ids, int64[batch,seq] attention_mask, int64[batch,seq] token_type_ids,
 float[1] scale) => (float[?,?] y) <float[5,1] table = {1, 2, 3, 4, 5}, float[1] scale = {2}> {
    flat = Flatten(input_ids)
    y = Gather(table, flat)
}"""


def test_text_inputs_are_sensible_without_loading_weights(parse):
    model = parse(ENCODER)
    model.graph.initializer[0].ClearField("float_data")
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    feeds = complete_feeds(model, {}, dims={"seq": 200})
    assert list(feeds) == ["input_ids", "attention_mask", "token_type_ids"]
    assert {(x.shape, x.dtype.name) for x in feeds.values()} == {((1, 200), "int64")}
    assert set(feeds["input_ids"].flat) == {0, 1, 2, 3, 4}
    assert feeds["attention_mask"].all()
    assert not feeds["token_type_ids"].any()


def test_given_inputs_fix_symbolic_lengths(parse):
    mask = np.zeros((3, 7), np.int64)
    feeds = complete_feeds(parse(ENCODER), {"attention_mask": mask})
    assert feeds["attention_mask"] is mask
    assert feeds["input_ids"].shape == (3, 7)


def test_images_and_scalars_depend_on_the_seed(parse):
    model = parse("(float16[N,3,H,W] x, float s) => (float16[] y) { y = Relu(x) }")
    first, again, other = (complete_feeds(model, {}, seed=seed) for seed in (0, 0, 1))
    assert (first["x"].shape, first["x"].dtype, first["s"].shape) == ((1, 3, 64, 64), "float16", ())
    assert np.array_equal(first["x"], again["x"])
    assert not np.array_equal(first["x"], other["x"])


@pytest.mark.parametrize(
    ("given", "dims", "message"),
    [
        ({"ids": np.ones(1)}, {}, "no input 'ids'; its inputs are: input_ids, attention_mask"),
        ({"input_ids": np.ones((1, 2))}, {}, "'input_ids' must have dtype int64, not float64"),
        ({"input_ids": np.ones(2, np.int64)}, {}, r"must have shape \[batch, seq\], not \[2\]"),
        ({"scale": np.ones(2, np.float32)}, {}, r"'scale' must have shape \[1\], not \[2\]"),
        ({"input_ids": np.ones((1, 2), np.int64)}, {"seq": 3}, "seq is already 3"),
        ({}, {"length": 3}, "no dimension 'length'; its dimensions are: batch, seq"),
    ],
)
def test_unsuitable_inputs_get_one_line(parse, given, dims, message):
    with pytest.raises(ValueError, match=message):
        complete_feeds(parse(ENCODER), given, dims=dims)


def test_an_integer_divisor_is_never_zero_even_in_a_branch(parse):
    model = parse("""(int32[64] x, int32[64] z, bool c) => (int32[64] y) { y = If(c) <
        then_branch = a () => (int32[64] p) { p = Div(x, z) },
        else_branch = b () => (int32[64] q) { q = Neg(x) }> }""")
    feeds = complete_feeds(model, {})
    assert feeds["z"].all() and not feeds["x"].all()


def derived(parse, *symbols):
    inputs = ", ".join(f"float[n,1] x{i}" for i in range(len(symbols)))
    model = parse(f"({inputs}) => (float[?,1] y) {{ y = Neg(x0) }}")
    for info, symbol in zip(model.graph.input, symbols, strict=True):
        info.type.tensor_type.shape.dim[0].dim_param = symbol
    return model


@pytest.mark.parametrize(
    ("symbols", "dims", "given", "lengths"),
    [
        (["batch", "2*batch"], {}, None, [1, 2]),
        (["batch + 1", "batch"], {"batch": 4}, None, [5, 4]),
        (["3*n - 1"], {"n": 2}, None, [5]),
        (["past + seq", "past", "(seq//2)"], {"past": 3}, None, [19, 3, 8]),
        (["2*batch + 1", "batch"], {}, 7, [7, 3]),
        (["n - 1", "n"], {"n - 1": 4}, None, [4, 5]),
        (["batch-size", "f(n)*2", "n**9**9", "*"], {}, None, [1, 1, 1, 1]),
    ],
)
def test_derived_lengths_hold(parse, symbols, dims, given, lengths):
    model = derived(parse, *symbols)
    first = {"x0": np.ones((given, 1), np.float32)} if given else {}
    feeds = complete_feeds(model, first, dims=dims)
    assert [len(x) for x in feeds.values()] == lengths
    assert not broken_formula(Case(from_model(model), feeds))


def test_a_derived_length_may_be_overruled_but_not_negative(parse):
    model = derived(parse, "n", "n - 2")
    feeds = complete_feeds(model, {}, dims={"n": 5, "n - 2": 4})
    assert broken_formula(Case(from_model(model), feeds)) == "n - 2 should be 3, not 4"
    with pytest.raises(ValueError, match="'n - 2' comes to -1"):
        complete_feeds(model, {})


def test_a_loop_comes_round(parse):
    model = parse("""(int64 n, bool go, float x) => (float y) { y = Loop(n, go, x) <body =
        b (int64 i, bool c, float h) => (bool d, float k) { d = Identity(c) k = Sin(h) }> }""")
    feeds = complete_feeds(model, {})
    assert (feeds["n"], feeds["go"]) == (3, True)
