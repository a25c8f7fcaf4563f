"""Results on disk: one entry for each operator, case and seed."""

import json
from pathlib import Path
from typing import Any

from accuracy.case import Case
from accuracy.scores import predict_mean, score
from accuracy.worker import Outcome

Entry = dict[str, Any]
DIGITS = 4  # More would only lengthen the stored baseline.


def entry_of(case: Case, outcome: Outcome) -> Entry:
    """Score an outcome. Whatever failed scores as the training mean does."""
    scores = {}
    for name, records in case.held_out.items():
        predictions = outcome.predictions.get(name) or predict_mean(case, records)
        errors = score(case, records, predictions)
        scores[name] = {kind: float(f"{value:.{DIGITS}g}") for kind, value in errors.items()}
    return {
        "seconds": round(outcome.seconds, 2),
        "megabytes": round(outcome.megabytes),
        "unit": case.unit[0],
        "scores": scores,
        "failures": outcome.failures,
        "notes": outcome.notes,
    }


class Results:
    """The entries of a JSON file, which need not exist yet."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.entries: dict[str, Entry] = json.loads(path.read_text()) if path.exists() else {}

    @staticmethod
    def key(operator: str, name: str, seed: int) -> str:
        return f"{operator}/{name}/{seed}"

    def find(self, operator: str, name: str, seeds: list[int]) -> list[Entry]:
        """Return the entries for those of the seeds that have one."""
        keys = [self.key(operator, name, seed) for seed in seeds]
        return [self.entries[key] for key in keys if key in self.entries]

    def add(self, entries: dict[str, Entry]) -> None:
        """Add entries and save, one to a line, so that a kill at any moment loses nothing."""
        self.entries |= entries
        lines = [f"{json.dumps(key)}: {json.dumps(x)}" for key, x in sorted(self.entries.items())]
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_suffix(".unfinished")
        unfinished.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        unfinished.replace(self.path)
