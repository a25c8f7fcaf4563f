"""`lfno predict RUN --input FILE --output FILE`. It imports neither Lightning nor W&B."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from pydoc import locate
from typing import cast

import numpy as np

from datamodules.named import NamedArrays, listed, stem
from datamodules.readers import check_output, write_arrays
from lfno.errors import InputError
from lfno.inference.checkpoint import load
from lfno.inference.surrogate import describe_out_of_range
from lfno.reporting.run import Run

_OPTIONS = {"forcing": "inputs", "initial": "initial", "parameters": "parameters"}


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Write the `response` to a file's inputs, with `in_range` for each sample and `spacing`."""
    given = vars(_parser().parse_args(arguments))
    check_output(given["output"])
    run = Run.at(given["run"])
    config = run.read_config() if run.config.is_file() else {"data": {}, "operator": {}}
    kind = config["operator"].get("class_path", "lfno.")
    surrogate = load(
        given["run"], operator=None if kind.startswith("lfno.") else cast(type, locate(kind))
    )
    options = config["data"].get("init_args", {}) | {
        name: value for name, value in given.items() if value
    }
    source = NamedArrays(
        options["input"], options.get("spacing"), options.get("axes"), surrogate.spec.spacing
    )
    if not given["spacing"] and options.get("spacing"):
        _check_agrees(source)
    names = {
        role: list(map(stem, listed(options.get(option) or role)))
        for role, option in _OPTIONS.items()
        if surrogate.spec.channels(role)
    }
    response, in_range = surrogate.predict(
        **source.read(names, {role: surrogate.spec.channels(role) for role in names}),
        steps=given["steps"],
        spacing=source.spacing,
        return_in_range=True,
    )
    write_arrays(
        given["output"],
        {"response": response, "in_range": in_range, "spacing": np.array(source.spacing)},
    )
    print(f"{given['output']}: response {response.shape}")
    if not in_range.all():
        print(f"lfno: warning: {describe_out_of_range(in_range)}", file=sys.stderr)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        "lfno predict", epilog="The arrays' names and axes default to those of the fit."
    )
    parser.add_argument("run", type=Path, help="a run folder or a checkpoint")
    parser.add_argument("--input", type=Path, required=True, help="an .npz or .mat file")
    parser.add_argument("--output", type=Path, required=True, help="a new .npz or .mat file")
    for option in (*_OPTIONS.values(), "axes", "spacing"):
        parser.add_argument(f"--data.{option}", dest=option, help="as for `lfno fit --task file`")
    parser.add_argument("--steps", type=int, help="times to predict, where there is no forcing")
    return parser


def _check_agrees(source: NamedArrays) -> None:
    """Refuse to choose between the fit's `--data.spacing` and the file's own."""
    own = (
        source.file["spacing"].flatten().tolist()
        if source.file.find(["spacing"])
        else source.spacing
    )
    if len(own) != len(source.spacing) or not np.allclose(own, source.spacing, atol=0):
        raise InputError(
            f"The fit was given the spacing {source.spacing}, but this file holds {tuple(own)}. "
            "Choose with `--data.spacing`."
        )
