"""`lfno predict RUN --input FILE --output FILE`. It imports neither Lightning nor W&B."""

import os
import sys
import warnings
from argparse import ArgumentParser
from collections import Counter
from dataclasses import fields
from pathlib import Path
from pydoc import locate
from typing import Any, cast

import numpy as np

from datamodules.files import finding, writers
from datamodules.files.readers import ArrayFile, Arrays, TableOptions
from datamodules.records.predictions import Prediction
from datamodules.records.queries import OPTIONS, Query
from lfno.core.grid import check_at_least
from lfno.errors import FailedModelWarning, InputError
from lfno.inference import intervals
from lfno.inference.checkpoint import load
from lfno.inference.surrogate import Surrogate, describe_out_of_range
from lfno.reporting.run import Run
from lfno.reporting.trust import check_config

_TABLE_OPTIONS = [option.name for option in fields(TableOptions)]
_SUFFIXES = "", "_low", "_high"  # Of the names of a response, and of the edges of its band.


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Write the response to each file's inputs."""
    parsed = vars(_parser().parse_args(arguments))
    given = {option: value for option, value in parsed.items() if value is not None}
    check_at_least(0, known_outputs=given.get("known_outputs", 0))
    source, target = given["input"], given["output"]
    if target.suffix:
        writers.check_output(target)
    surrogate, config = load_run(given["run"])
    if "interval" in given:
        intervals.check_level(surrogate, given["interval"])
    stored = config.get("data", {}).get("init_args", {})
    query = Query(surrogate.spec, stored if "path" in stored else {}, given)
    if "interval" in given:
        _check_names_of_edges({*query.channel_names, *query.outputs})
    table = TableOptions(**{k: x for k, x in query.options.items() if k in _TABLE_OPTIONS})
    files = finding.open_files(source, None, query.needed, table)
    if target.suffix and len(files) > 1:
        raise InputError(f"{source} is {len(files)} records, so `--output` must be a folder.")
    single = target.suffix or (source.is_file() and len(files) == 1)
    outputs = [target] if single else _outputs_in(target, files)
    for output in outputs:
        writers.check_output(output)
    if surrogate.failure_warning:
        print(f"lfno: warning: {surrogate.failure_warning}", file=sys.stderr)
    with warnings.catch_warnings(action="ignore", category=FailedModelWarning):
        for file, output in zip(files, outputs, strict=True):
            _predict(surrogate, query, file, output)


def _check_names_of_edges(names: set[str]) -> None:
    if taken := names & {name + suffix for name in names for suffix in _SUFFIXES[1:]}:
        raise InputError(
            f"`--interval` would write the edge of another output's band over `{min(taken)}`. "
            "Rename that column, and give the new names as `--data.outputs`."
        )


def _outputs_in(folder: Path, files: list[ArrayFile]) -> list[Path]:
    """Name an output for each input, in the same subfolders. A file's groups get one too."""
    root = os.path.commonpath([file.source.absolute().parent for file in files])
    shared = Counter(file.source for file in files)
    outputs = []
    for file in files:
        output = folder / file.source.absolute().parent.relative_to(root)
        output /= writers.output_name(file.source)
        if shared[file.source] > 1:
            group = str(file.path).removeprefix(str(file.source)).strip("/").replace("/", "_")
            output = output.with_suffix("") / f"{group}{output.suffix}"
        outputs.append(output)
    output, count = Counter(outputs).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} inputs would all be written to {output}. Predict them apart.")
    return outputs


def _predict(surrogate: Surrogate, query: Query, file: ArrayFile, output: Path) -> None:
    spec = surrogate.spec
    request = query.read(file, with_measured=surrogate.takes_measured and spec.warm_up is not None)
    source = request.source
    for note in source.notes:
        print(f"lfno: note: {file.path}: {note}", file=sys.stderr)
    responses, ranges, bands = [], [], []
    grid = {"steps": query.options.get("steps"), "spacing": source.spacing}
    for inputs in request.calls:
        if (measured := inputs.get("measured")) is not None:
            count = measured.shape[2]
            print(f"{file.path}: the initial state is estimated from the first {count} outputs")
        response, in_range = surrogate.predict(**inputs, **grid, return_in_range=True)
        responses.append(response)
        ranges.append(in_range)
        if level := query.given.get("interval"):
            bands.append(intervals.band(surrogate, response, level, **inputs, **grid))
    units = [spec.unit("response", k) for k in range(spec.channels("response"))]
    predictions = {}
    for suffix, parts in zip(_SUFFIXES, [responses, *zip(*bands, strict=True)], strict=False):
        response, in_range = request.gather(parts, ranges)
        predictions[suffix] = Prediction(
            source, response, query.channel_names, units, request.first
        )
    if writers.is_table(output):
        same = output.suffix.lower() == file.source.suffix.lower()
        columns, known = _table(predictions)
        writers.write_arrays(
            output, columns, file.dialect if same else None, known, overwrite=False
        )
    else:
        arrays, known = _arrays(predictions, query.outputs)
        standard = {f"response{suffix}": x.response for suffix, x in predictions.items()}
        standard |= {"in_range": in_range, "spacing": np.array(source.spacing)}
        writers.write_arrays(output, standard | arrays | standard, units=known, overwrite=False)
    print(f"{output}: response {predictions[''].response.shape}")
    if not in_range.all():
        print(f"lfno: warning: {describe_out_of_range(in_range)}", file=sys.stderr)


def _table(predictions: dict[str, Prediction]) -> tuple[Arrays, dict[str, str | None]]:
    """Return the columns and their units, with the edges of any band after the outputs."""
    columns, known = predictions[""].as_table()
    for suffix in list(predictions)[1:]:
        edge = predictions[suffix]
        own, _ = edge.as_table()
        for name, unit in zip(edge.names, edge.channel_units, strict=True):
            columns[name + suffix], known[name + suffix] = own[name], unit
    return columns, known


def _arrays(
    predictions: dict[str, Prediction], outputs: list[str]
) -> tuple[Arrays, dict[str, str | None]]:
    """Return the arrays and their units, with the edges of any band."""
    arrays, known = predictions[""].as_arrays(outputs)
    names = ["response", *(output.replace("/", "_") for output in outputs)]
    for suffix, prediction in predictions.items():
        own, _ = prediction.as_arrays(outputs)
        arrays |= {name + suffix: own[name] for name in names if name in own}
        known |= {name + suffix: known[name] for name in names if name in known}
    return arrays, known


def load_run(path: Path) -> tuple[Surrogate, dict[str, Any]]:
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
    words = (*OPTIONS.values(), "axes", "spacing", "time", "time_unit", "time_zone")
    kinds: dict[str, Any] = {
        **dict.fromkeys((*words, *_TABLE_OPTIONS), str),
        **dict.fromkeys(("resample", "units", "unpack"), true_or_false),
        **dict.fromkeys(("header_row", "known_outputs"), int),
        "sheet": lambda text: int(text) if text.isdecimal() else text,
    }
    for option, kind in kinds.items():
        parser.add_argument(
            f"--data.{option}", dest=option, type=kind, help="as for `lfno fit --task file`"
        )
    parser.add_argument("--steps", type=int, help="times to predict, where there is no forcing")
    parser.add_argument(
        "--interval",
        type=float,
        metavar="LEVEL",
        help="also write NAME_low and NAME_high, which hold this share of measured outputs",
    )
    return parser


def true_or_false(text: str) -> bool:
    """Read a switch. argparse names this function if it refuses."""
    return bool(["false", "true"].index(text.lower()))
