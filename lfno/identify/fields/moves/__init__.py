"""The changes that a search tries on a field's equation, one a file."""
