"""What a user's mistake raises."""


class DarknetError(Exception):
    """Bad input. The message names the cause, and the file and line where there is one."""


class ShapeError(DarknetError):
    """A layer cannot take its input at this size."""
