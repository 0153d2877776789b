"""Keeping up with a source that does not wait, such as a camera."""

import threading
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def newest(items: Iterator[T]) -> Generator[T]:
    """The latest item each time, while a thread reads them all and drops those that the caller was too busy for.

    An error of the source comes after its last item. Closing waits for the thread, so the source may then be closed.
    """
    latest = deque[T](maxlen=1)
    changed = threading.Condition()
    stop = threading.Event()
    ended = Future[None]()

    def read() -> None:
        try:
            for item in items:
                with changed:
                    latest.append(item)
                    changed.notify()
                if stop.is_set():
                    break
            ended.set_result(None)
        except BaseException as error:
            ended.set_exception(error)
        with changed:
            changed.notify()

    thread = threading.Thread(target=read, name="live source", daemon=True)
    thread.start()
    try:
        while True:
            with changed:
                while not latest and not ended.done():
                    changed.wait(0.5)  # on Windows, Ctrl-C does not interrupt a wait
                if not latest:
                    return ended.result()
                item = latest.pop()
            yield item
    finally:
        stop.set()
        thread.join()
