"""The command line. Results go to stdout and notices to stderr; a user's mistake gives exit status 2."""

import argparse
import atexit
import contextlib
import gc
import logging
import sys
from collections.abc import Iterator

from darknet_py.cli.arguments import parse_arguments
from darknet_py.cli.console import discard_output, expand_wildcards, is_closed_pipe, use_utf8
from darknet_py.cli.launch import follow_launcher, launch_ranks
from darknet_py.device.threads import set_threads
from darknet_py.errors import DarknetError, log
from darknet_py.network.ranks import launched


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from darknet_py.progress import Bar

        Bar.write(record.getMessage(), sys.stderr)  # above the progress bar, if there is one


@contextlib.contextmanager
def _printing_notices() -> Iterator[None]:
    handler = _Notices()
    level = log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _run(args: argparse.Namespace) -> int:
    if isinstance(getattr(args, "device", None), list) and not launched():
        return launch_ranks(len(args.device))
    follow_launcher()
    if getattr(args, "threads", None):
        set_threads(args.threads)
    if "sources" in args:
        args.sources = expand_wildcards(args.sources)
    args.verb(args)
    sys.stdout.flush()
    return 0


def main(argv: list[str] | None = None) -> int:
    use_utf8()
    if argv is None:  # the process ends with the command. Collecting numba's objects then would take a quarter second
        atexit.register(gc.freeze)
    try:
        with _printing_notices():
            return _run(parse_arguments(sys.argv[1:] if argv is None else argv))
    except DarknetError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except MemoryError:
        print("error: out of memory. Raise subdivisions in the cfg, or lower the batch or the size", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130  # as a shell reports SIGINT
    except OSError as error:
        if not is_closed_pipe(error):
            raise
        discard_output()
        return 141  # as a shell reports SIGPIPE
