import pytest

from diffbench.sdk.errors import BadInput
from diffbench.sdk.identity import digest
from diffbench.sdk.specs import parse_tool


@pytest.mark.parametrize(
    ("label", "service", "settings"),
    [
        ("tvm", "tvm", {}),
        ("onnxruntime:opt=off", "onnxruntime", {"opt": "off"}),
        ("tvm:device=cpu,fuse=on", "tvm", {"fuse": "on"}),
        ("tvm:python=/a,b c/python,device=cuda", "tvm:device=cuda,python=/a,b c/python", {}),
    ],
)
def test_launch_options_pick_the_service_and_settings_travel(label, service, settings):
    spec = parse_tool(label)
    assert (spec.service, spec.settings) == (service, settings)


@pytest.mark.parametrize("label", ["tvm:fuse", "tvm:a=1,a=2", "grpc://host", "grpc://a/b:1"])
def test_a_malformed_label_is_refused(label):
    with pytest.raises(BadInput, match="tool"):
        parse_tool(label)


def test_added_settings_neither_override_the_label_nor_pick_an_interpreter():
    added = {"opt": "off", "fuse": "on", "python": "/bin/other"}
    assert parse_tool("x:opt=all").with_settings(added) == "x:fuse=on,opt=all"
    assert parse_tool("grpc://[::1]:5").with_settings(added) == "grpc://[::1]:5?fuse=on,opt=off"


def test_the_canonical_form_of_identifiers_is_pinned():
    # The SHA-256 of {"a":{"x":1},"b":"\u00e9"}.
    assert digest({"b": "é", "a": {"x": 1}}).startswith("5b4f5621e5f089464f96883d")
