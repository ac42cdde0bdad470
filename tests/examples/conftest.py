import os
import shutil

import pytest


@pytest.fixture(scope="session")
def need():
    def need(program, advice):
        if not shutil.which(program):
            give_up = pytest.fail if os.environ.get("DIFFBENCH_REQUIRE_ALL") == "1" else pytest.skip
            give_up(f"{program} is not installed: {advice}")

    return need
