"""Runs a command, and turns each way of giving up into one line and an exit status."""

import atexit
import gc
import importlib
import os
import sys

from diffbench.cli import exits
from diffbench.sdk.errors import BadInput, BenchFailure


def main() -> int:
    # As it exits, Python would walk every imported module in search of garbage.
    atexit.register(gc.freeze)
    try:
        return _run(sys.argv[1:])
    except BadInput as error:
        status = _give_up(str(error), exits.BAD_INPUT)
    except BenchFailure as error:
        status = _give_up(str(error), exits.BENCH_FAILED)
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python must not try to flush again at exit.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        status = exits.INTERRUPTED
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        status = _give_up(cause, exits.BAD_INPUT)
    except KeyboardInterrupt:
        status = exits.INTERRUPTED
    except Exception:
        # Python's own status would be 1, which scripts read as "a fault was found".
        sys.excepthook(*sys.exc_info())
        status = exits.BENCH_FAILED
    return exits.OF_RUN[status] if sys.argv[1:2] == ["run"] else status


def _run(words: list[str]) -> int:
    # Imported late: Ctrl-C during an import at the top would print a traceback.
    import signal

    from diffbench.cli.parser import build_parser, parse

    parser = build_parser()
    arguments = parse(parser, words)
    if arguments.version:
        from importlib.metadata import version

        print("diffbench", version("diffbench"))
        return exits.CLEAN
    if not arguments.command:
        parser.print_help()
        return exits.BAD_INPUT
    # A CI job that is cancelled gets to save its work, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    command = importlib.import_module(f"diffbench.cli.commands.{arguments.command}")
    status: int = command.main(arguments)
    sys.stdout.flush()
    return status


def _give_up(cause: str, status: int) -> int:
    from diffbench.cli.output import complain

    complain(cause)
    return status
