"""Estimating the constants of known physics, with the windows and residuals of `rigs`."""
