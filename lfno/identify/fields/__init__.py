"""Finding the equation of a field."""
