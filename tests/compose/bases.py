"""Stand-ins for the official python and postgres images, for a machine with no image registry."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
_SUITE, _PYTHON = "bookworm", "3.11"
_DATA = "/var/lib/postgresql/data"


def mirror():
    """Where this machine's apt gets the suite, if it does."""
    query = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
    found = subprocess.check_output([*query, f"Release: {_SUITE}", "Component: main"], text=True)
    return next(iter(found.split()), None)


def download_wheels(folder):
    """Enough for the services that have no profile."""
    pip = [sys.executable, "-m", "pip", "download", "-q", "-c", ROOT / "constraints.txt"]
    terms = ["--python-version", _PYTHON, "--only-binary", ":all:", "--dest", folder]
    subprocess.run([*pip, *terms, f"{ROOT}[postgres]", "hatchling"], check=True)
    return folder


def make_python(root, tag, wheels):
    """Its pip installs from `wheels`, a future folder, so that a build needs no network."""
    _bootstrap(root, "python3-venv")
    shutil.move(wheels.result(), root / "wheels")
    _import(root, tag, "ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels")


def make_postgres(root, tag):
    _bootstrap(root, "postgresql")
    shutil.copy(Path(__file__).with_name("postgres-entrypoint"), root / "usr/local/bin")
    folders = ["install", "-d", "-o", "postgres", "-m", "1777", _DATA, "/var/run/postgresql"]
    subprocess.run(["chroot", root, *folders], check=True)
    entry = 'ENTRYPOINT ["postgres-entrypoint"]'
    _import(root, tag, entry, f"ENV PGDATA={_DATA}", f"VOLUME {_DATA}")


def _bootstrap(root, package):
    command = ["debootstrap", "--variant=minbase", f"--include={package}", _SUITE, root, mirror()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr


def _import(root, tag, *changes):
    changes = [*changes, "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"]
    pack = ["tar", "--create", "--directory", root, "--exclude=./var/cache/apt", "."]
    with subprocess.Popen(pack, stdout=subprocess.PIPE) as tar:
        flags = [f"--change={change}" for change in changes]
        subprocess.run(["docker", "import", *flags, "-", tag], stdin=tar.stdout, check=True)
    shutil.rmtree(root)
