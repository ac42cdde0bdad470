"""Gets the user's models to the `check` and `reduce` evals."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from diffbench.sdk.client import Client
from diffbench.sdk.errors import BadInput
from diffbench.sdk.model_files import ModelFiles, model_paths, read_model


def expanded(paths: Sequence[Path]) -> list[Path]:
    return [case for path in paths for case in model_paths(path)]


def read_each(paths: Sequence[Path], inputs: Sequence[str]) -> Iterator[ModelFiles | BadInput]:
    """Each model, or why it cannot be read."""
    for path in paths:
        try:
            cases = model_paths(path)
        except BadInput as error:
            cases = []
            yield error
        for case in cases:
            try:
                yield read_model(case, inputs)
            except BadInput as error:
                yield error


def upload_options(
    client: Client, models: Sequence[ModelFiles], arguments: Namespace
) -> dict[str, object]:
    return {
        "models": [client.upload_model(model) for model in models],
        "seed": arguments.seed,
        "dims": dict(arguments.dim),
    }
