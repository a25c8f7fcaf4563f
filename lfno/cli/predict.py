"""`lfno predict RUN --input FILE --output FILE`. It imports neither Lightning nor W&B."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.named import NamedArrays, listed, stem
from datamodules.readers import check_output, write_arrays
from lfno.inference.checkpoint import load
from lfno.inference.surrogate import describe_out_of_range
from lfno.reporting.run import Run

_OPTIONS = {"forcing": "inputs", "initial": "initial", "parameters": "parameters"}


def run(chosen: dict[str, str], arguments: list[str]) -> None:
    """Write the `response` to a file's inputs, with `in_range` for each sample and `spacing`."""
    given = vars(_parser().parse_args(arguments))
    check_output(given["output"])
    surrogate = load(given["run"])
    options = _as_trained(given["run"]) | {name: value for name, value in given.items() if value}
    source = NamedArrays(
        options["input"], options.get("spacing"), options.get("axes"), surrogate.spec.spacing
    )
    names = {
        role: list(map(stem, listed(options.get(option) or role)))
        for role, option in _OPTIONS.items()
        if surrogate.spec.channels(role)
    }
    response, in_range = surrogate.predict(
        **source.read(names), steps=given["steps"], spacing=source.spacing, return_in_range=True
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


def _as_trained(path: Path) -> dict[str, Any]:
    """Return how the fit read its file. A step given as a number is already in the checkpoint."""
    run = Run(path.parent if path.is_file() else path)
    options = run.read_config()["data"].get("init_args", {}) if run.config.is_file() else {}
    if not any(
        isinstance(step, str) and step[:1].isalpha() for step in listed(options.get("spacing"))
    ):
        options.pop("spacing", None)
    return options
