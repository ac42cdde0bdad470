"""The three reasons why a node has no right answer to compare with."""


class Invalid(Exception):
    """The node, with these inputs, is not valid ONNX."""


class Unspecified(Exception):
    """Valid, but even the shape is open: the text is ambiguous, or it hangs on an unknown value."""


class Unknown(Exception):
    """The table has no reading of this operator, version, attribute or type."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Invalid(reason)
