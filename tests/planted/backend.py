from pathlib import Path

from diffbench.backends.compiler import Setting
from diffbench.backends.ort import OnnxRuntime
from planted.faults import FAULTS, Fault

_WRAPPER = """

run_without_fault = run


def run(model, feeds):
    fault = Fault({settings}, model)
    outputs = run_without_fault(fault.rewritten(), feeds)
    fault.strike()
    return fault.spoiled(outputs)
"""


class Planted(OnnxRuntime):
    name = "planted"
    id = "be71fef0-bc70-4204-a462-3b8b5d185ccc"
    packages = ("onnxruntime", "planted")
    settings = (
        *OnnxRuntime.settings,
        Setting("fault", "What goes wrong.", FAULTS, "none"),
        Setting("op", "The operator type that it strikes.", default="Relu"),
        Setting("node", "The one node that it strikes, in place of op."),
        Setting("mode", "Changes nothing but which faults show.", ("stock", "screen"), "stock"),
    )

    def screening(self):
        return {"mode": "screen"}

    def reproducer(self, settings):
        faults = Path(__file__).with_name("faults.py").read_text().partition("\n\n")[2]
        wrapper = _WRAPPER.format(settings=dict(settings))
        return f"{super().reproducer(settings)}\n\n{faults}{wrapper}"

    def build(self, job):
        fault = Fault(job.settings, job.model)
        job.serialized = fault.rewritten().SerializeToString()
        run_without_fault = super().build(job)

        def run(feeds):
            outputs = run_without_fault(feeds)
            with job.stage("run", timed=False):
                fault.strike()
            return fault.spoiled(outputs)

        return run
