"""Small evals and tools to put round an intermediary."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from diffbench.sdk import values, wire
from diffbench.sdk.eval import Eval, Options
from diffbench.sdk.tool import Functions, Tool, ToolFailure
from diffbench.sdk.verdicts import Verdict, outcome_name
from diffbench.v1 import eval_pb2, tool_pb2
from diffbench.v1.tool_pb2_grpc import ToolServiceServicer, add_ToolServiceServicer_to_server

LOCAL = "127.0.0.1:0"


class Squarer(Tool):
    name, id, version = "squarer", "6f1d0b0e-tool", "1"

    def __init__(self, square=lambda x: x * x):
        self.square = square

    def define(self, module, call):
        if self.square is None:
            raise ToolFailure(Verdict.UNSUPPORTED, "no such module")
        return Functions(square=self.square, double=lambda x: 2 * x)


def eval_of(body, mode=eval_pb2.MODE_CHECK):
    fields = {"name": "e", "id": "id", "mode": mode, "options_type": Options}
    return type("E", (Eval,), fields | {"run": lambda self, session: body(session)})


class Bare(ToolServiceServicer):
    """A tool with no optional capability, as another language would write it."""

    def __init__(self):
        self.live = {}

    def Describe(self, request, context):
        return tool_pb2.DescribeResponse(name="bare")

    def Define(self, request, context):
        self.live["h"] = request.module.onnx.serialized
        return tool_pb2.DefineResponse(handle="h")

    def Evaluate(self, request, context):
        return tool_pb2.EvaluateResponse(output=values.encode(self.live[request.handle]))

    def Release(self, request, context):
        del self.live[request.handle]
        return tool_pb2.ReleaseResponse()

    def PutBlob(self, request, context):
        context.abort(grpc.StatusCode.UNIMPLEMENTED, "")


@contextmanager
def serving_bare(servicer):
    server = grpc.server(ThreadPoolExecutor(1))
    add_ToolServiceServicer_to_server(servicer, server)
    address = wire.listen(server, LOCAL)
    server.start()
    try:
        yield f"grpc://{address}", server
    finally:
        server.stop(None)


def ending(run):
    finished = run.wait()
    return outcome_name(finished.outcome), finished.message
