"""Fitting the Picard operator on fields."""
