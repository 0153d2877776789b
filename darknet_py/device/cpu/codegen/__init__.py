"""From annotated Python to vectorised machine code, through numba."""
