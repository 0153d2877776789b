"""Another program has a file open, as Windows sees it."""

import contextlib
import errno
import sys
from pathlib import Path
from unittest import mock


@contextlib.contextmanager
def held_open(*paths):
    """As Excel holds a file: others may read it, but not write, move or replace it. Elsewhere this is simulated."""
    with contextlib.ExitStack() as stack:
        if sys.platform == "win32":
            import _winapi

            share_read = 1
            for path in paths:
                handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, share_read, 0, _winapi.OPEN_EXISTING, 0, 0)
                stack.callback(_winapi.CloseHandle, handle)
        else:
            held = {Path(path).resolve(strict=True) for path in paths}
            for name in ("open", "rename", "replace", "unlink"):
                stack.enter_context(mock.patch.object(Path, name, _refusing(name, held)))
        yield


def _refusing(name, held):
    method = getattr(Path, name)

    def refusing(path, *args, **options):
        touched = [path, *args] if name in ("rename", "replace") else [path]
        only_reads = name == "open" and set(args[0] if args else options.get("mode", "r")) <= set("rb")
        if not only_reads and held & {Path(each).resolve() for each in touched}:
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        return method(path, *args, **options)

    return refusing
