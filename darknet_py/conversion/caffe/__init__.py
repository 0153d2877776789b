"""Caffe's networks, weights and solvers."""
