"""Identifying `lfno.Picard`: systems with no space axis. Time is counted in samples here."""
