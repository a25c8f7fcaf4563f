"""Running a sweep file of Weights & Biases locally, with no account."""
