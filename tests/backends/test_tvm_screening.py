import numpy as np
import onnx
import onnx.parser
import pytest
import tvm
import tvm_ffi
from onnx.reference import ReferenceEvaluator
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from diffbench.backends import elf_image, tvm_screening

TARGET = tvm.target.Target("llvm")


def parse(text):
    return onnx.parser.parse_model('<ir_version: 9, opset_import: ["": 18]>' + text)


def run(machine, inputs):
    result = machine["main"](*map(tvm.runtime.tensor, inputs))
    return [result.numpy()] if hasattr(result, "numpy") else [item.numpy() for item in result]


def screen(model):
    return tvm_screening.build(tvm_screening.load(model), TARGET)


def random_inputs(model, symbolic_length=3):
    generator = np.random.default_rng(0)
    return [
        generator.standard_normal(
            [length.dim_value or symbolic_length for length in value.type.tensor_type.shape.dim]
        ).astype(onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type))
        for value in model.graph.input
    ]


def assert_matches_reference(machine, model, inputs):
    feeds = {value.name: array for value, array in zip(model.graph.input, inputs, strict=True)}
    expected = ReferenceEvaluator(model).run(None, feeds)
    for actual, wanted in zip(run(machine, inputs), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=2e-3, atol=1e-5, strict=True)


MODELS = {
    "math library calls": """g (float[2,3] x, float[3] y) => (float[2,3] a, float[2,3] b) {
        s = Add(x, y)  a = Sin(s)  b = Erf(s) }""",
    "convolution": """g (float[1,2,5,5] x, float[3,2,2,2] w) => (float[1,3,5,5] y) {
        c = Conv<pads=[1,1,1,1]>(x, w)  y = MaxPool<kernel_shape=[2,2]>(c) }""",
    "scratch buffer on the heap": """g (float[40,40,5] x) => (float[40,40,5] y) {
        y = Softmax<axis=1>(x) }""",
    "half precision": """g (float16[4] x) => (float16[4] y, double[4] z) {
        y = Mul(x, x)  z = Cast<to=11>(y) }""",
    "padding in the importer": """g (float[2,3] x) => (float[3,5] y) <int64[4] p = {1,0,0,2}> {
        y = Pad(x, p) }""",
    "runtime library call": """g (float[2,5] x) => (float[2,2] v, int64[2,2] i)
        <int64[1] k = {2}> { n = Neg(x)  v, i = TopK(n, k) }""",
    "scan": "g (float[2,5] x) => (float[2,5] y) <int64 a = {1}> { y = CumSum(x, a) }",
    "kernel named like the C function it calls": "g (double[3] x) => (double[3] y) { y = Erf(x) }",
    "no kernel": "g (float[2] x) => (float[2] y) { y = Identity(x) }",
}


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_outputs_match_the_reference(text):
    model = parse(text)
    assert_matches_reference(screen(model), model, random_inputs(model))


def test_one_build_takes_any_symbolic_length():
    model = parse("""g (float[N,4] x, float[4,2] w) => (float[N,2] y) {
        r = Relu(w)  m = MatMul(x, r)  y = Softmax(m) }""")
    machine = screen(model)
    for length in (1, 7):
        assert_matches_reference(machine, model, random_inputs(model, length))


def test_a_length_computed_from_symbols():
    model = parse("""g (float[N,2] x, float[M,2] y) => (float[K,2] z) {
        c = Concat<axis=0>(x, y)  z = Neg(c) }""")
    assert_matches_reference(screen(model), model, random_inputs(model))


def test_tvms_jit_takes_over_where_kernels_cannot_be_linked(monkeypatch):
    monkeypatch.setattr(tvm_screening, "_object_code", lambda library: b"another format")
    model = parse(MODELS["math library calls"])
    assert_matches_reference(screen(model), model, random_inputs(model))


def test_machines_with_same_named_kernels_stay_apart():
    models = [parse(f"g (float[{n}] x) => (float[{n}] y) {{ y = Add(x, x) }}") for n in (2, 9)]
    for machine, model in [(screen(model), model) for model in models]:
        assert_matches_reference(machine, model, random_inputs(model))


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_load_gives_the_stock_module(text):
    tvm.ir.assert_structural_equal(tvm_screening.load(parse(text)), from_onnx(parse(text)))


@pytest.mark.parametrize("text", MODELS.values(), ids=MODELS)
def test_legalization_gives_the_stock_kernels(text, monkeypatch):
    mod = from_onnx(parse(text))
    stock = relax.transform.LegalizeOps()(mod)
    monkeypatch.setattr(relax.block_builder, "gen_call_tir_inputs", tvm_screening._trace_compute)
    tvm.ir.assert_structural_equal(relax.transform.LegalizeOps()(mod), stock)


def test_a_wrong_input_shape_is_refused():
    machine = screen(parse("g (float[2] x) => (float[2] y) { y = Neg(x) }"))
    with pytest.raises(Exception, match="match_cast"):
        run(machine, [np.zeros(3, np.float32)])


@pytest.mark.skipif(not elf_image.CAN_LINK, reason="kernels keep TVM's own checks here")
@pytest.mark.parametrize("wrong", [np.zeros(2, np.float32), np.zeros(4, np.float16)])
def test_a_kernel_refuses_a_buffer_it_would_overrun(wrong):
    x = tvm.te.placeholder([4], "float32")
    function = tvm.te.create_prim_func([x, tvm.topi.negative(x)]).with_attr("global_symbol", "neg")
    target = tvm_screening._unoptimized(str(TARGET))
    kernel = tvm_screening._bare_kernels({"neg": function}, target)["neg"]
    with pytest.raises(ValueError, match="kernel neg takes"):
        kernel(tvm.runtime.tensor(np.zeros(4, np.float32)), tvm.runtime.tensor(wrong))


def test_other_targets_are_refused():
    mod = from_onnx(parse(MODELS["no kernel"]))
    with pytest.raises(ValueError, match="LLVM target"):
        tvm_screening.build(mod, tvm.target.Target("c"))


@pytest.mark.filterwarnings("ignore:No opset import")
def test_stock_compiles_are_unaffected():
    model = parse(MODELS["math library calls"])

    def stock_state():
        library = tvm.compile(from_onnx(model), target="llvm").mod.imports[0]
        return (
            library.inspect_source("s"),
            set(tvm_ffi.registry.list_global_func_names()),
            relax.block_builder.gen_call_tir_inputs,
        )

    before = stock_state()
    run(screen(model), random_inputs(model))
    with pytest.raises(tvm.error.OpNotImplemented):
        screen(parse("g (float[2,2] x) => (float[2,2] y) { y = com.example.Unknown(x) }"))
    assert stock_state() == before
