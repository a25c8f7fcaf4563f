"""The `lfno` command."""
