"""Bringing a checkpoint's `lfno` entry up to the current format."""

import json
from typing import Any

FORMAT = 2

# Format 1 left out an option that kept its default, so the defaults of its day are frozen here.
_DEFAULTS_1: dict[str, dict[str, Any]] = {
    "BasisOperator": {
        "basis": "eigen",
        "boundary": "neumann",
        "modes": [6, 16],
        "width": 8,
        "layers": 4,
        "tied": False,
        "activation": "relu",
    },
    "FNO": {
        "width": 4,
        "modes": [16],
        "layers": 4,
        "hidden": 128,
        "activation": "relu",
        "padding": 0.0,
    },
    "GatedLFNO": {
        "width": 16,
        "modes": [8],
        "poles": 4,
        "layers": 6,
        "causal": False,
        "space": "cosines",
        "anchored": True,
        "compand": None,
    },
    "LFNO": {
        "width": 4,
        "modes": [16],
        "transient_layers": 4,
        "steady_layers": 2,
        "hidden": 128,
        "activation": "relu",
    },
    "LNO": {"width": 4, "modes": [16], "layers": 1, "hidden": 128, "activation": "sin"},
    "Picard": {"start": "learned", "median": "lower"},
}


def migrated(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the entry in the current format. The model that it describes stays the same."""
    if entry["format"] == 1:
        options = _DEFAULTS_1.get(entry["operator"], {}) | json.loads(entry["options"])
        entry = entry | {"format": 2, "options": json.dumps(options), "metrics": "{}"}
    return entry
