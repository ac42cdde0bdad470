"""The stack of compose.yaml, under a name and on ports of its own."""

import os
import re
import socket
import subprocess
import time

from compose.bases import ROOT
from diffbench.sdk.client import Client

OUTAGE_SECONDS = 45


class Stack:
    def __init__(self, engine, program, name, images):
        self.engine, self.name = engine, name
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            self.port, self.dashboard_port = a.getsockname()[1], b.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._program = [*program, "--project-name", name, "--env-file", os.devnull]
        self._environment = {
            **os.environ,
            **images,
            "COMPOSE_PROFILES": "",
            "DIFFBENCH_PORT": str(self.port),
            "DIFFBENCH_DASHBOARD_PORT": str(self.dashboard_port),
            "DIFFBENCH_OUTAGE_SECONDS": str(OUTAGE_SECONDS),
        }

    def compose(self, *arguments):
        done = subprocess.run(
            [*self._program, *arguments],
            cwd=ROOT,
            env=self._environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]
        return done.stdout

    def up(self):
        try:
            self.compose("up", "--wait", "--wait-timeout", "600")
        except AssertionError as error:
            error.add_note(self.compose("logs", "--tail", "30"))
            raise

    def containers(self):
        label = f"com.docker.compose.project={self.name}"
        found = self.engine.containers.list(all=True, filters={"label": label})
        return {container.labels["com.docker.compose.service"]: container for container in found}

    def network(self, name):
        return self.engine.networks.get(f"{self.name}_{name}")

    def execute(self, service, *command):
        status, output = self.containers()[service].exec_run(command)
        return status, output.decode().strip()

    def token(self):
        return self.compose("exec", "-T", "client", "token").strip()

    def link(self):
        return re.findall(r"Dashboard at (\S+)", self.compose("logs", "client"))[-1]

    def client(self):
        return Client(self.address, self.token())

    def revive(self, service):
        container = self.containers()[service]
        container.start()
        deadline = time.monotonic() + 300
        while container.reload() or container.health != "healthy":
            assert time.monotonic() < deadline, container.logs().decode()
            time.sleep(0.5)
