"""The terms that a search tries in a field's equation, one family a file."""
