"""Every test that takes `location` or `store` runs on SQLite and on a real PostgreSQL server."""

import itertools
import os
import shutil
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

import installs
from diffbench.history.store import Store


class Postgres:
    """A private server, on a Unix socket in its own folder."""

    def __init__(self, binaries, folder):
        self._binaries, self._folder = binaries, folder
        self._numbers = itertools.count()
        # The server refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--username=tester", "--auth=trust", "--encoding=UTF8", "--no-sync")

    def control(self, action):
        options = f"-k {self._folder} -c listen_addresses= -c fsync=off"
        self._run("pg_ctl", action, "--wait", "--mode=fast", "--log=log", "--options", options)

    def new_store(self):
        """In a schema of its own, since a database takes hundreds of files to make and remove."""
        import psycopg

        name = f"store{next(self._numbers)}"
        with psycopg.connect(self.url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{self.url('postgres')}&options=-csearch_path%3D{name}"

    def url(self, name, user="tester"):
        return f"postgresql://{user}@/{name}?host={self._folder}"

    def _run(self, program, *arguments):
        command = [self._binaries / program, "--pgdata=data", *arguments]
        subprocess.run(
            command, cwd=self._folder, user=self._user, check=True, stdout=subprocess.DEVNULL
        )


@pytest.fixture(scope="session")
def postgres():
    found = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), shutil.which("initdb")]
    if not found[0]:
        installs.missing("PostgreSQL's server is not installed: apt-get install postgresql")
    # Not under pytest's own folder, which only its owner may enter.
    with tempfile.TemporaryDirectory(prefix="diffbench-postgres-", dir="/tmp") as folder:
        server = Postgres(Path(found[0]).resolve().parent, folder)
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "résultats 100%.db")
    return request.getfixturevalue("postgres").new_store()


@pytest.fixture
def store(location):
    with closing(Store(location)) as store:
        yield store
