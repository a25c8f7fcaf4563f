"""A state-space model as C99."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import jinja2
import numpy as np

from lfno import __version__
from lfno.errors import LfnoError
from lfno.exporting import c_text
from lfno.exporting.checks import Trial
from lfno.exporting.plant import Plant

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("lfno.exporting"),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.filters |= {"text": c_text.text, "number": c_text.number, "table": c_text.table}
_FLAGS = "-std=c99", "-O2"


def render(template: str, plant: Plant, name: str, **more: Any) -> str:
    """Fill in one of the templates."""
    return _TEMPLATES.get_template(f"{template}.jinja").render(
        plant=plant, name=name, NAME=name.upper(), version=__version__, **more
    )


def sources(plant: Plant, name: str) -> dict[str, str]:
    """Return the header and the source, by their file names."""
    kinds = list(dict.fromkeys(plant.units))
    first = plant.members[0].first_argument
    members, states, initial = plant.starts.shape
    tables = _tables(plant)
    facts = {
        "members": members,
        "states": states,
        "initial": initial - 1,
        "channels": len(plant.inputs) + len(plant.constants) - (initial - 1),
        "arguments": first[-1],
        "block": plant.banded_tableau()[1].shape[3],
        "elements": list(map(c_text.ElementSource.of, kinds)),
        "units": [
            {"element": kinds.index(x), "first": first[k]} for k, x in enumerate(plant.units)
        ],
        "tables": tables,
    }
    return {f"{name}.{kind}": render(f"model.{kind}", plant, name, **facts) for kind in "hc"}


def _tables(plant: Plant) -> dict[str, np.ndarray]:
    """Return the constant arrays by their declarations."""
    first_in_block, tableau = plant.banded_tableau()
    dynamics, hidden, readout, reaches = (
        np.stack([getattr(member, field) for member in plant.members])
        for field in ("dynamics", "hidden", "readout", "reach")
    )
    given, outputs = (
        np.array([(x.centre, x.deviation) for x in channels])
        for channels in (plant.inputs + plant.constants, plant.outputs)
    )
    tables = {
        f"double given_scales[{len(given)}][2]": given,
        "double output_scales[OUTPUTS][2]": outputs,
        "double dynamics[MEMBERS][STATES][FEATURES]": dynamics,
        "double hidden[MEMBERS][ARGUMENTS][READS]": hidden,
        "double readout[MEMBERS][OUTPUTS][FEATURES]": readout,
        "double reaches[MEMBERS][UNITS]": reaches,
        f"double starts[MEMBERS][STATES][{plant.starts.shape[2]}]": plant.starts,
        "int first_in_block[MEMBERS][STATES]": first_in_block,
        "double tableau[MEMBERS][4][STATES][BLOCK][5]": tableau,
    }
    if plant.taps:
        tables |= {
            "int input_of_tap[TAPS]": np.array([tap.input for tap in plant.taps]),
            "int tap_lags[TAPS]": plant.lags,
            f"double delay_weights[TAPS][{plant.delay_weights.shape[1]}]": plant.delay_weights,
            "double rules[RULES][SUBSTEPS][3][WINDOW]": plant.rules,
        }
    if plant.rest:
        owners = [k for k, unit in enumerate(plant.units) for _ in range(unit.arguments)]
        tables["int unit_of[ARGUMENTS]"] = np.array(owners)
        tables["int frozen_modes[MEMBERS]"] = plant.rest.frozen_modes
    return tables


def compiler() -> list[str] | None:
    """Return the command that `CC` names, or else `cc`, if it is installed."""
    command = shlex.split(os.environ.get("CC", "")) or ["cc"]
    return command if shutil.which(command[0]) else None


def compiled(files: dict[str, str], main: str, folder: Path, *flags: str) -> Path:
    """Build one of some files, which includes the others, in a folder."""
    for name, content in files.items():
        (folder / name).write_text(content, encoding="ascii")
    _run([*(compiler() or []), *_FLAGS, *flags, main, "-o", "built.out", "-lm"], folder)
    return folder / "built.out"


def response(files: dict[str, str], driver: str, trial: Trial) -> np.ndarray:
    """Compile an export with a driver, and return its (output, time) response to a trial."""
    roles = [role for role in ("forcing", "parameters", "initial") if role in trial.inputs]
    columns = [
        trial.inputs[role][0].T
        if role == "forcing"
        else np.tile(trial.inputs[role][0].ravel(), (trial.steps, 1))
        for role in roles
    ]
    with TemporaryDirectory() as name:
        folder = Path(name)
        program = compiled(files | {"lfno-check.c": driver}, "lfno-check.c", folder)
        np.hstack(columns).tofile(folder / "given")
        _run([str(program), "given", "response"], folder)
        return np.fromfile(folder / "response").reshape(-1, trial.response.shape[1]).T


def _run(command: list[str], folder: Path) -> None:
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if result.returncode:
        said = " ".join(result.stderr.split())[:500] or f"status {result.returncode}"
        raise LfnoError(f"`{shlex.join(command)}` failed, so nothing was written: {said}")
