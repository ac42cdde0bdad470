"""A reproducer holds only the part of its tool's source that it runs."""

import pytest

from diffbench.evals.findings.pruning import pruned

SOURCE = """\
import os
import os


def helper():
    return os.sep


def gradient():
    return adjoint()


def adjoint():
    return gradient(), helper()


def run():
    return helper()
"""


def test_what_is_never_reached_goes_even_if_it_calls_itself():
    expected = "import os\ndef helper():\n    return os.sep\n\n\ndef run():\n    return helper()\n"
    assert pruned(SOURCE, "run") == expected
    assert "def adjoint" in pruned(SOURCE, "gradient")


@pytest.mark.parametrize(
    "source",
    [
        "@register\ndef kernel(): pass\n",
        "def kernel(): pass\nKERNELS = [kernel]\n",
        "def kernel(): pass\ndef run(): return globals()['kernel']\n",
        "import os; import sys\nimport os; x = 1\n",
        "def run(:\n",
    ],
)
def test_what_may_be_needed_stays(source):
    assert pruned(source, "run") == source
