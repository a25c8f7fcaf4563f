"""The path of a fit, from options to a run folder, and sweeps of many fits."""
