"""The command line. Results go to stdout and notices to stderr; a user's mistake gives exit status 2."""

import contextlib
import io
import logging
import os
import sys
from collections.abc import Iterator

from darknet_py.cli.arguments import parse_arguments
from darknet_py.cli.launch import launch_ranks
from darknet_py.device.threads import set_threads
from darknet_py.errors import DarknetError, log


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(record.getMessage(), sys.stderr)  # above the progress bar, if there is one


@contextlib.contextmanager
def _printing_notices() -> Iterator[None]:
    handler, level = _Notices(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def main(argv: list[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that the terminal cannot show
    try:
        with _printing_notices():
            args = parse_arguments(sys.argv[1:] if argv is None else argv)
            if getattr(args, "threads", None):
                set_threads(args.threads)
            launch_ranks(args)
            args.verb(args)
            sys.stdout.flush()
    except DarknetError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: out of memory. Raise subdivisions in the cfg, or lower the batch or the size", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return 0
