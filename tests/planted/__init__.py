"""ONNX Runtime with a fault planted in it, as the tool `planted`.

    planted:fault=wrong-value,op=Relu
    planted:fault=one-percent,node=/layer.3/Add

`faults.FAULTS` lists the faults. PLANTED_FIXED=1 in the environment takes the fault away, from a
service and from a reproducer alike.
"""

import os
from pathlib import Path

_TOOLS = {
    "planted": "planted.backend:Planted",
    "misderived": "planted.autodiff:Misderived",
    "gendice-bug": "planted.gendice:GenDiceBug",
}


def package(
    folder: Path,
    name: str,
    entry_points: dict[str, dict[str, str]] | None = None,
    version: str = "0",
) -> None:
    """Makes up an installed package, which Python finds with `folder` on its path."""
    info = folder / f"{name}-{version}.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    with (info / "entry_points.txt").open("a") as file:
        for group, points in (entry_points or {}).items():
            file.writelines([f"[{group}]\n", *(f"{k} = {v}\n" for k, v in points.items())])


def install(directory: Path) -> dict[str, str]:
    """Registers the tools in `directory`. Returns the variables with which a process finds them."""
    package(directory, "planted", {"diffbench.tools": _TOOLS})
    # The folder above this package holds folders of tests, which would shadow real packages.
    link = directory / "planted"
    if not link.exists():
        link.symlink_to(Path(__file__).resolve().parent)
    paths = filter(None, [str(directory), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(paths)}
