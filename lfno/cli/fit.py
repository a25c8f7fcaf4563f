"""`lfno fit`."""

from lfno.runs.fit import fit_run
from lfno.runs.request import Request
from lfno.training.allocator import keep_freed_memory


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Train, then test the best checkpoint."""
    keep_freed_memory()
    fit_run(Request(chosen).with_words(arguments))
