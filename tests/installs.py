"""For tests that need a program which pip does not install."""

import os
import shutil

import pytest


def missing(reason):
    """Skips the test, or fails it where everything should have been installed."""
    (pytest.fail if os.environ.get("DIFFBENCH_REQUIRE_ALL") == "1" else pytest.skip)(reason)


def need(program, advice):
    if not shutil.which(program):
        missing(f"{program} is not installed: {advice}")
