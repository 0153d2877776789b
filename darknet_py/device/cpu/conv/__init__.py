"""Convolution: the GEMM microkernel, and the algorithms around it."""
