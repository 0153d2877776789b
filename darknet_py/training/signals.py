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
def deferred_signals() -> Iterator[list[int]]:
    """Yields the signals that have come. The first is passed on when the block ends, and a second acts at once."""
    caught: list[int] = []
    handlers = {}
    if threading.current_thread() is threading.main_thread():
        handlers = {number: signal.getsignal(number) for number in _stop_signals()}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def defer(number: int, _: object) -> None:
        caught.append(number)
        restore()

    for number in handlers:
        signal.signal(number, defer)
    try:
        yield caught
    finally:
        restore()
    if caught:
        signal.raise_signal(caught[0])
