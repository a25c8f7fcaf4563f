"""`lfno predict RUN --input FILE --output FILE`. It imports neither Lightning nor W&B."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from pydoc import locate
from typing import Any, cast

import numpy as np

from datamodules.files import finding, time_axis
from datamodules.files.readers import TABLES, ArrayFile, Arrays
from datamodules.files.recording import Reading, Recording, listed, stem
from datamodules.files.writers import check_output, write_arrays
from lfno.core.grid import check_at_least
from lfno.data import INPUTS, MAX_VALUES
from lfno.errors import InputError
from lfno.inference.checkpoint import load
from lfno.inference.surrogate import Surrogate, describe_out_of_range
from lfno.reporting.run import Run
from lfno.reporting.trust import check_config

_OPTIONS = {
    "forcing": "inputs",
    "initial": "initial",
    "parameters": "parameters",
    "response": "outputs",
}


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Write the response to each file's inputs."""
    given = vars(_parser().parse_args(arguments))
    check_at_least(0, known_outputs=given["known_outputs"] or 0)
    single = given["input"].is_file() or given["output"].suffix
    if single:
        check_output(given["output"])
    surrogate, config = _load(given["run"])
    stored = config.get("data", {}).get("init_args", {})
    from_file = "path" in stored
    options = (stored if from_file else {}) | {k: v for k, v in given.items() if v is not None}
    options["check_spacing"] = given["spacing"] is None
    names = {
        role: [stem(str(name)) for name in listed(options.get(option)) or [role]]
        for role, option in _OPTIONS.items()
        if surrogate.spec.channels(role)
    }
    files = finding.open_files(given["input"], None, next(iter(names.values())))
    if single and len(files) > 1:
        raise InputError(f"{given['input']} is {len(files)} files, so `--output` must be a folder.")
    outputs = [given["output"] if single else given["output"] / Path(x.path).name for x in files]
    for output in outputs:
        check_output(output)
    for file, output in zip(files, outputs, strict=True):
        _predict(surrogate, file, names, options, output)


def _predict(
    surrogate: Surrogate,
    file: ArrayFile,
    names: dict[str, list[str]],
    options: dict[str, Any],
    output: Path,
) -> None:
    spec, inputs = surrogate.spec, {role: names[role] for role in INPUTS if role in names}
    reading = _reading(file, options, spec.spacing)
    source = Recording(file, inputs, reading, {role: spec.channels(role) for role in inputs})
    if options["check_spacing"] and reading.spacing:
        _check_agrees(source)
    if source.size > MAX_VALUES:
        raise InputError(
            f"{file.path} has {source.size:,} values, and the limit is {MAX_VALUES:,}."
        )
    response, in_range = surrogate.predict(
        **source.read(),
        measured=_measured(surrogate, source, names["response"], reading, options),
        steps=options.get("steps"),
        spacing=source.spacing,
        return_in_range=True,
    )
    as_table = output.suffix.lower() in TABLES
    outputs = (
        spec.names["response"]
        if names["response"] == ["response"] or len(names["response"]) != response.shape[1]
        else names["response"]
    )
    if as_table:
        same = file.is_table and output.suffix.lower() == Path(file.path).suffix.lower()
        write_arrays(output, _columns(source, response, outputs), file.dialect if same else None)
    else:
        standard = {"response": response, "in_range": in_range, "spacing": np.array(source.spacing)}
        write_arrays(
            output, standard | _as_in_the_input(source, response, names["response"]) | standard
        )
    print(f"{output}: response {response.shape}")
    if not in_range.all():
        print(f"lfno: warning: {describe_out_of_range(in_range)}", file=sys.stderr)


def _load(path: Path) -> tuple[Surrogate, dict[str, Any]]:
    """Load a run folder or a checkpoint, and the config beside it if there is one."""
    run = Run.at(path)
    config = run.read_config() if run.has_config() else {"operator": {}}
    if (kind := config["operator"].get("class_path", "lfno.")).startswith("lfno."):
        return load(path), config
    check_config(config["operator"], run.folder)
    return load(path, operator=cast(type, locate(kind))), config


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "lfno predict", epilog="The --data options default to those of the fit."
    )
    parser.add_argument("run", type=Path, help="a run folder or a checkpoint")
    parser.add_argument("--input", type=Path, required=True, help="a file, a folder or a glob")
    parser.add_argument(
        "--output", type=Path, required=True, help="a new file, or a folder for several"
    )
    same = "as for `lfno fit --task file`"
    for option in (*_OPTIONS.values(), "axes", "spacing", "time"):
        parser.add_argument(f"--data.{option}", dest=option, help=same)
    parser.add_argument(
        "--data.resample", dest="resample", type=str.lower, choices=("true", "false"), help=same
    )
    parser.add_argument("--data.known_outputs", dest="known_outputs", type=int, help=same)
    parser.add_argument("--steps", type=int, help="times to predict, where there is no forcing")
    return parser


def _reading(file: ArrayFile, options: dict[str, Any], trained: tuple[float, ...]) -> Reading:
    """Return the fit's way of reading. A coordinate that this file lacks gives way to its step."""
    spacing, time = listed(options.get("spacing")), options.get("time")
    if options["check_spacing"]:
        spacing = [
            step if isinstance(given, str) and not file.find([given]) else given
            for given, step in zip(spacing, trained, strict=False)
        ]
        time = time and file.find([time])
    resample = options.get("resample") in (True, "true")
    return Reading(spacing, options.get("axes"), time, resample, trained)


def _check_agrees(source: Recording) -> None:
    """Refuse to choose between the fit's `--data.spacing` and the file's own."""
    file, own = source.file, list(source.spacing)
    if source.time and source.times is not None:
        own[0] = time_axis.even_step(file, source.time, source.times)
    elif file.find(["spacing"]):
        own = time_axis.read_all(file["spacing"]).tolist()
    if len(own) != len(source.spacing) or not np.allclose(own, source.spacing, 1e-3, 0):
        raise InputError(
            f"The fit was given the spacing {source.spacing}, but this file holds {tuple(own)}. "
            "Choose with `--data.spacing`."
        )


def _measured(
    surrogate: Surrogate,
    source: Recording,
    outputs: list[str],
    reading: Reading,
    options: dict[str, Any],
) -> Any:
    """Return the first measured responses, if the file has them and the model can use them."""
    file, count = source.file, options.get("known_outputs", 50)
    if surrogate.spec.warm_up is None or not count or not all(file.find([x]) for x in outputs):
        return None
    if not surrogate.takes_measured or (
        file.is_table and not len(file.arrays[file.key(outputs[0])])
    ):
        return None
    measured = Recording(file, {"response": outputs}, reading).read(times=slice(count))["response"]
    print(f"{file.path}: the initial state is estimated from the first {measured.shape[2]} outputs")
    return measured


def _columns(source: Recording, response: np.ndarray, outputs: list[str]) -> Arrays:
    """Return a table: the sample if there are several, the input's time axis, and the outputs."""
    if response.ndim > 3:
        raise InputError("A field does not fit a table. Write an .npz, .mat or HDF5 file.")
    samples, _, steps = response.shape
    name, times = "time", source.spacing[0] * np.arange(steps)
    if source.time and source.times is not None and len(source.times) >= steps:
        name, times = source.file.key(source.time), source.times[:steps]
        if source.file.is_table and not source.resampled:
            times = source.file.as_written(name)[:steps]
    else:
        times = times.round(12 - int(np.log10(source.spacing[0] * steps)))
    columns: Arrays = {"sample": np.arange(samples).repeat(steps)} if samples > 1 else {}
    columns[name] = np.tile(times, samples) if samples > 1 else times
    return columns | {output: response[:, k].ravel() for k, output in enumerate(outputs)}


def _as_in_the_input(source: Recording, response: np.ndarray, outputs: list[str]) -> Arrays:
    """Return the outputs under their own names and in the input's axis order, and its time axis."""
    groups = np.split(response, len(outputs), 1) if response.shape[1] % len(outputs) == 0 else []
    restore = source.leader.restore if source.length else np.asarray
    arrays = {name.replace("/", "_"): restore(x) for name, x in zip(outputs, groups, strict=False)}
    if source.time and source.times is not None:
        arrays[source.time.replace("/", "_")] = source.times
    return arrays
