"""The thread pool, and launching kernels on it."""
