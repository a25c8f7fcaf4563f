"""`lfno.export`: choosing a format, checking what it gives, and only then writing it."""

import warnings
from copy import deepcopy
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import numpy as np

from lfno.core.grid import Spacing, check_at_least, check_spacing
from lfno.dynamics.picard import Picard
from lfno.errors import FailedModelWarning, InputError
from lfno.exporting import c, c_text, fmu
from lfno.exporting.checks import Trial
from lfno.exporting.plant import Plant
from lfno.files import atomic_write
from lfno.inference.surrogate import Surrogate

Format = Literal["c", "fmu", "onnx"]
_IN_FLOAT64, _IN_FLOAT32 = 1e-9, 1e-4  # What an export may differ by, as a share of an output.
_CHECKED_STEPS = 500  # After the longest dead time.
_CHECKED_BATCHES = 1, 3
_MOST_RECORDED = 2**22  # Grid points. Recording keeps every layer's values for one sample.


class Export(NamedTuple):
    """What was written."""

    files: list[Path]
    difference: float | None
    """From `predict`, as a share of an output's size. None if there was no compiler to check."""
    spacing: tuple[float, ...]
    lag: int = 0
    """How many samples later than `predict` its outputs come."""


def export(
    surrogate: Surrogate,
    output: str | PathLike[str],
    format: Format = "c",
    *,
    spacing: Spacing | float | None = None,
    steps: int | None = None,
) -> Export:
    """Write a surrogate for use outside Python, once the result has matched `predict`.

    Args:
        surrogate: `picard` with no space axis for C and FMU, or a neural operator for ONNX.
        output: A folder for C, which names its files and functions; else a file.
        format: `c`, `fmu` or `onnx`.
        spacing: The time step, then any in space. By default those of training.
        steps: For ONNX, the length of a record. By default that of training.
    """
    spec = surrogate.spec
    if format not in get_args(Format):
        raise InputError(f"`format` must be c, fmu or onnx, got {format!r}.")
    if steps is not None and format != "onnx":
        raise InputError("`steps` is for ONNX. C and an FMU run for any number of steps.")
    spacing = check_spacing(spec.spacing if spacing is None else spacing, len(spec.shape))
    path = Path(output)
    if format != "c" and path.suffix != f".{format}":
        path = Path(f"{path}.{format}")
    if failure := surrogate.failure_warning:
        warnings.warn(failure, FailedModelWarning, stacklevel=2)
    surrogate = deepcopy(surrogate).cpu().eval()
    if format == "onnx":
        steps = spec.shape[0] if steps is None else steps
        return _as_onnx(surrogate.float(), path, spacing, steps)
    if not is_state_space(surrogate):
        raise InputError(
            f"C and FMU need a model with a state and no space axis, which `picard` is and "
            f"{surrogate.blueprint.kind.__name__} is not. A neural operator takes `--format onnx`. "
            "After `--operator auto`, export the run's `picard` folder."
        )
    return (_as_c if format == "c" else _as_fmu)(surrogate.double(), path, spacing)


def is_state_space(surrogate: Surrogate) -> bool:
    """Whether a surrogate can be written as C or as an FMU."""
    return isinstance(surrogate.operator, Picard)


def _as_c(surrogate: Surrogate, folder: Path, spacing: tuple[float, ...]) -> Export:
    name, plant = c_text.identifier(folder.resolve().name), Plant.of(surrogate, spacing[0])
    sources = c.sources(plant, name)
    _check_free(*(folder / file for file in sources))
    driver = c.render("check.c", plant, name, fmu=False)
    difference = _checked(surrogate, plant, sources, driver, plant.look_ahead)
    files = [_written(folder / file, source.encode()) for file, source in sources.items()]
    return Export(files, difference, spacing, plant.look_ahead)


def _as_fmu(surrogate: Surrogate, path: Path, spacing: tuple[float, ...]) -> Export:
    _check_free(path)
    plant = Plant.of(surrogate, spacing[0])
    unit = fmu.Unit(plant, c_text.identifier(path.stem))
    driver = c.render("check.c", plant, fmu.MODEL, fmu=True)
    difference = _checked(surrogate, plant, unit.sources, driver, fmu.lag(plant))
    return Export([_written(path, unit.archive())], difference, spacing, fmu.lag(plant))


def _checked(
    surrogate: Surrogate, plant: Plant, sources: dict[str, str], driver: str, lag: int
) -> float | None:
    if not c.compiler():
        return None
    trial = Trial.of(surrogate, 1, plant.memory + _CHECKED_STEPS, (plant.step,), np.float64)
    response = c.response(sources, driver, trial)[None, :, lag:]
    return trial.difference(response, _IN_FLOAT64, plant.memory)


def _as_onnx(surrogate: Surrogate, path: Path, spacing: tuple[float, ...], steps: int) -> Export:
    name, traits = surrogate.blueprint.kind.__name__, surrogate.traits
    if traits.has_state or traits.stops:
        other = " Use `--format c` or `fmu`." if is_state_space(surrogate) else ""
        raise InputError(f"{name} runs a solver, which has no form as an ONNX graph.{other}")
    check_at_least(1, steps=steps)
    if (points := steps * np.prod(surrogate.spec.shape[1:], dtype=object)) > _MOST_RECORDED:
        raise InputError(
            f"This grid has {points:,} points, and the limit for ONNX is {_MOST_RECORDED:,}."
        )
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("ONNX needs onnx and onnxruntime: pip install 'lfno[onnx]'.")
    from lfno.exporting import onnx_model

    _check_free(path)
    wide = any(normaliser.needs_float64 for normaliser in surrogate.normalisers.values())
    dtype = np.float64 if wide else np.float32
    trials = [Trial.of(surrogate, batch, steps, spacing, dtype) for batch in _CHECKED_BATCHES]
    try:
        model = onnx_model.serialised(surrogate, trials[0], spacing)
    except InputError as error:
        raise InputError(f"{name} cannot be exported. {error}") from error
    pairs = zip(trials, onnx_model.responses(model, trials), strict=True)
    difference = max(trial.difference(response, _IN_FLOAT32) for trial, response in pairs)
    return Export([_written(path, model)], difference, spacing)


def _check_free(*paths: Path) -> None:
    for path in paths:
        if path.exists():
            raise InputError(f"{path} exists already. Choose another `--output`, or delete it.")


def _written(path: Path, content: bytes) -> Path:
    with atomic_write(path, overwrite=False) as file:
        file.write(content)
    return path
