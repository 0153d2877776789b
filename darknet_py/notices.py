"""Notices for the user go to the `darknet_py` logger, which is silent until a program gives it a handler."""

import functools
import logging

log = logging.getLogger("darknet_py")
log.addHandler(logging.NullHandler())


@functools.cache
def compiling() -> None:
    """Say, once, why a first run is slow to start."""
    log.info("Compiling kernels for this machine. Later runs load them from the cache.")
