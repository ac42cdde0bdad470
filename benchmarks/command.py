"""The `diffbench` of the environment that runs the benchmark, whatever is on the PATH."""

import sys
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("diffbench"))
