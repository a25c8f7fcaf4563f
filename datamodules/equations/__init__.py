"""The systems that lfno can simulate, one a file."""
