"""The parts of `suite.py`. Loading a case imports neither lfno nor torch."""
