"""Every case by name, and the groups that they come in."""

from collections.abc import Iterable
from pathlib import Path

from accuracy import equations, exported, plants, public, rigs
from accuracy.case import Case

SIMULATED = rigs.CASES | exported.CASES | equations.CASES | plants.CASES
PUBLIC = public.DAISY | public.RECORDS | public.FIELDS
QUICK = [
    *("dead_time", "spikes", "cd_player_arm", "dryer", "cascaded_tanks", "coupled_drives"),
    *("plant_17", "plant_26", "duffing_c05", "fisher_kpp", "equation_3"),
]
FAMILIES = {
    "rigs": list(rigs.CASES),
    "daisy": list(public.DAISY),
    "records": list(public.RECORDS),
    "tasks": list(exported.CASES),
    "equations": list(equations.CASES),
    "fields": list(public.FIELDS),
    "plants": list(plants.CASES),
}
GROUPS = FAMILIES | {"quick": QUICK, "all": [name for x in FAMILIES.values() for name in x]}


def select(words: Iterable[str]) -> list[str]:
    """Return the cases that some names of cases and groups stand for, each once."""
    return list(dict.fromkeys(name for word in words for name in GROUPS.get(word, [word])))


def load(name: str, folder: Path | str = "data") -> Case:
    """Return a case. A public one is read from `folder`."""
    return PUBLIC[name](Path(folder)) if name in PUBLIC else SIMULATED[name]()
