import os
import secrets
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import docker
import pytest

import installs
from compose import bases
from compose.stack import Stack

BASE, POSTGRES = "DIFFBENCH_BASE_IMAGE", "DIFFBENCH_POSTGRES_IMAGE"


@pytest.fixture(scope="session")
def engine():
    try:
        client = docker.from_env(timeout=300)
    except docker.errors.DockerException as error:
        installs.missing(f"no Docker engine answers: {error}")
    with closing(client):
        yield client


@pytest.fixture(scope="session")
def program():
    for words in (["docker", "compose"], ["docker-compose"]):
        with suppress(OSError, subprocess.CalledProcessError):
            if not subprocess.check_output([*words, "version", "--short"]).startswith(b"1."):
                return words
    return installs.missing("Docker Compose 2 or newer is not installed")


@pytest.fixture(scope="session")
def name():
    return f"diffbench-test-{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def images(engine, program, name, tmp_path_factory):
    """The two bases that the environment names, or else stand-ins for the official ones."""
    if BASE in os.environ and POSTGRES in os.environ:
        yield {}
        return
    if os.geteuid() or not shutil.which("debootstrap") or not bases.mirror():
        installs.missing(f"set {BASE} and {POSTGRES}, or run as root on Debian 12 with debootstrap")
    folder = tmp_path_factory.mktemp("bases")
    tags = {BASE: f"{name}-python", POSTGRES: f"{name}-postgres"}
    try:
        with ThreadPoolExecutor() as pool:
            postgres = pool.submit(bases.make_postgres, folder / "postgres", tags[POSTGRES])
            wheels = pool.submit(bases.download_wheels, folder / "wheels")
            bases.make_python(folder / "python", tags[BASE], wheels)
            postgres.result()
        yield tags
    finally:
        for tag in tags.values():
            with suppress(docker.errors.ImageNotFound):
                engine.images.remove(tag)


@pytest.fixture(scope="session")
def stack(engine, program, name, images):
    stack = Stack(engine, program, name, images)
    try:
        stack.compose("build")
        stack.up()
        yield stack
    finally:
        stack.compose("down", "--volumes", "--rmi", "local")


@pytest.fixture
def client(stack):
    with stack.client() as client:
        yield client


@pytest.fixture
def remote(stack, cli, monkeypatch):
    """The command on the host, set up as the docs say."""
    monkeypatch.setenv("DIFFBENCH_TOKEN", stack.token())
    return type(cli)(cli.folder, "--remote", stack.address)
