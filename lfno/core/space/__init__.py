"""Boxes in space: nodes along each side, and the eigenfunctions of a linear operator on them."""
