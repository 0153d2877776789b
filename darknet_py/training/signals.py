"""Holding back Ctrl-C and its like until a piece of work is whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator


def _stop_signals() -> Iterator[int]:
    """Those that ask this process to stop."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) not in (None, signal.SIG_IGN):
            yield number
    for name in ("SIGHUP", "SIGBREAK", "SIGUSR1"):  # a closed terminal, Ctrl-Break, and a scheduler's warning
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            yield getattr(signal, name)


@contextlib.contextmanager
def deferred_signals(every: bool = False) -> Iterator[list[int]]:
    """Yields the signals that have come, which are passed on when the block ends.

    A second one acts at once, unless `every` one is to wait. That is for a block which is short and cannot hang.
    """
    caught: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        handlers = {number: signal.getsignal(number) for number in _stop_signals()}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        caught.append(number)
        if not every:
            restore()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield caught
    finally:
        restore()
    with contextlib.ExitStack() as stack:  # which passes on each, even if an earlier one's handler raises
        for number in reversed(caught):
            stack.callback(signal.raise_signal, number)
