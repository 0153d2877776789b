"""Making the shells and terminals of all platforms behave alike."""

import errno
import glob
import io
import os
import sys


def use_utf8() -> None:
    """A Windows console takes any text, but for a pipe or a file Python chooses a code page that has few letters."""
    streams = [sys.stdout, sys.stderr]
    if sys.platform == "win32":
        streams.append(sys.stdin)
    if "PYTHONIOENCODING" not in os.environ:
        for stream in streams:
            if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8" and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file name that is not valid text


def expand_wildcards(words: list[str]) -> list[str]:
    """Windows' shells leave * and ? to the program. A pattern that matches nothing stays, to be reported as missing."""
    expanded = []
    for word in words:
        matches = []
        if ("*" in word or "?" in word) and not os.path.exists(word):  # noqa: PTH110
            matches = glob.glob(word.replace("[", "[[]"))  # noqa: PTH207
        expanded += sorted(matches) or [word]
    return expanded


def is_closed_pipe(error: OSError) -> bool:
    """As after `| head`. Windows reports it as an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
        return True
    return isinstance(error, BrokenPipeError)


def discard_output() -> None:
    """So that Python's last flush does not complain of the closed pipe."""
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
