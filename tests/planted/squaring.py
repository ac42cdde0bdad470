"""The least backend with both derivatives. Whatever the model says, each output is x squared."""

import ctypes

import numpy as np

from diffbench.backends.compiler import Compiler, Setting
from diffbench.backends.job import Unsupported


class Squaring(Compiler):
    name = "squaring"
    id = "0b5f6f0e-6a0c-4f4b-9d57-3c1f2f0a7e19"
    packages = ("planted",)
    settings = (
        Setting("broken", "The stages that fail."),
        Setting("how", "How they fail.", ("raise", "segfault"), "raise"),
        Setting("forward", "Whether the forward pass is refused.", ("runs", "refused"), "runs"),
        Setting("unwritten", "Return memory that was never written.", ("no", "yes"), "no"),
    )

    def reproducer(self, settings):
        return "general"

    def model_reproducer(self, settings, model, feeds):
        return (
            "" if model.graph.name == "unwritable" else f"for {model.graph.name} of {list(feeds)}"
        )

    def load(self):
        return "1"

    def build(self, job):
        def square(feeds):
            return np.empty(1 << 22, np.uint8)[:4] if unwritten else feeds["x"] ** 2

        if job.settings["forward"] == "refused":
            raise Unsupported("no forward pass")
        unwritten = job.settings["unwritten"] == "yes"
        return _staged(job, "compile", "run", square, len(job.model.graph.output))

    def gradient(self, job, wrt, of):
        def pull_back(feeds, cotangents):
            return 2 * feeds["x"] * sum(cotangents.values())

        return _staged(job, "differentiate", "gradient", pull_back, len(wrt))

    def tangent(self, job, wrt, of):
        def push_forward(feeds, tangents):
            return 2 * feeds["x"] * tangents["x"]

        return _staged(job, "differentiate", "tangent", push_forward, len(of))


def _staged(job, making, calling, function, count):
    def strike(stage):
        if stage in job.settings["broken"].split("+"):
            if job.settings["how"] == "segfault":
                ctypes.string_at(0)
            raise KeyError(stage)

    def call(*arguments):
        with job.stage(calling):
            strike(calling)
            return [function(*arguments)] * count

    with job.stage(making):
        strike(making)
    return call
