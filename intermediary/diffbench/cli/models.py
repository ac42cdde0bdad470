"""Gets the user's models to the `check` and `reduce` evals."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from diffbench.sdk.client import Client
from diffbench.sdk.model_files import ModelFiles, model_paths


def expanded(paths: Sequence[Path]) -> list[Path]:
    return [case for path in paths for case in model_paths(path)]


def upload_options(
    client: Client, models: Sequence[ModelFiles], arguments: Namespace
) -> dict[str, object]:
    return {
        "models": [client.upload_model(model) for model in models],
        "seed": arguments.seed,
        "dims": dict(arguments.dim),
    }
