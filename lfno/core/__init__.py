"""The layers and numerical kernels that operators are built from."""
