"""ONNX Runtime with a fault planted in it, as the tool `planted`.

    planted:fault=wrong-value,op=Relu
    planted:fault=one-percent,node=/layer.3/Add

`faults.FAULTS` lists the faults. PLANTED_FIXED=1 in the environment takes the fault away, from a
service and from a reproducer alike.
"""

import os
from pathlib import Path


def install(directory: Path) -> dict[str, str]:
    """Registers the tools in `directory`. Returns the variables with which a process finds them."""
    info = directory / "planted-0.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: planted\nVersion: 0\n")
    tools = "planted = planted.backend:Planted\nmisderived = planted.autodiff:Misderived\n"
    (info / "entry_points.txt").write_text(f"[diffbench.tools]\n{tools}")
    # The folder above this package holds folders of tests, which would shadow real packages.
    link = directory / "planted"
    if not link.exists():
        link.symlink_to(Path(__file__).resolve().parent)
    paths = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}
