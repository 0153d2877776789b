"""The progress bar."""

import threading

from tqdm import tqdm


class Bar(tqdm):  # type: ignore[type-arg]
    """tqdm with a lock between threads. Its own is between processes, for which Python starts a second interpreter."""


Bar.set_lock(threading.RLock())
