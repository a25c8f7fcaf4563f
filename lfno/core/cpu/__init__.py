"""Tuned numba kernels. Each has a plain torch definition in `lfno.core`, and a test against it."""
