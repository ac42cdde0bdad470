"""Parses the command line, and turns each way of giving up into one line and an exit status."""

import importlib
import os
import signal
import sys

from diffbench.cli import exits
from diffbench.cli.output import complain
from diffbench.cli.parser import RUN_EXITS, build_parser, parse
from diffbench.sdk.errors import BadInput, BenchFailure


def main() -> int:
    parser = build_parser()
    arguments = parse(parser, sys.argv[1:])
    if arguments.version:
        from importlib.metadata import version

        print("diffbench", version("diffbench"))
        return exits.CLEAN
    if not arguments.command:
        parser.print_help()
        return exits.BAD_INPUT
    # A CI job that is cancelled gets to save its work, as after Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command = importlib.import_module(f"diffbench.cli.commands.{arguments.command}")
        status: int = command.main(arguments)
        sys.stdout.flush()
        return status
    except BadInput as error:
        complain(str(error))
        status = exits.BAD_INPUT
    except BenchFailure as error:
        complain(str(error))
        status = exits.BENCH_FAILED
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python must not try to flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = exits.INTERRUPTED
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        status = exits.BAD_INPUT
    except KeyboardInterrupt:
        status = exits.INTERRUPTED
    except Exception:
        # Python's own status would be 1, which scripts read as "a fault was found".
        sys.excepthook(*sys.exc_info())
        status = exits.BENCH_FAILED
    return RUN_EXITS[status] if arguments.command == "run" else status
