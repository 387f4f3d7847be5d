"""Triton kernels. None uses atomics, so all are deterministic."""
