"""`python -m lfno`."""

from lfno.cli.main import main

main()
