"""A sweep file in W&B's format: its command, its search space and its stopping rule."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import Trial

from lfno.errors import InputError
from lfno.options import read_yaml

Goal = Literal["minimize", "maximize"]
MAX_TRIALS = 100_000
_DISTRIBUTIONS = (
    "uniform",
    "int_uniform",
    "q_uniform",
    "log_uniform",
    "log_uniform_values",
    "q_log_uniform_values",
)
_DEFAULT_ETA = 3  # As in W&B.
_MOST_RUNGS = 20  # With `eta` 2, that reaches half a million epochs.
_DIGITS = 12  # Rounding to these turns 3 x 0.1 into 0.3.


@dataclass(frozen=True)
class Parameter:
    """One swept option. A sampler picks among `values` by index, and numbers round to `step`."""

    distribution: BaseDistribution
    values: list[Any] | None = None
    step: float | None = None

    def value(self, drawn: Any) -> Any:
        """Return the option's value for what the sampler drew."""
        if self.values is not None:
            return self.values[drawn]
        return round(round(drawn / self.step) * self.step, _DIGITS) if self.step else drawn

    def suggest(self, trial: Trial, name: str) -> None:
        """Have a trial's sampler draw the option, unless it has already."""
        kind = self.distribution
        if isinstance(kind, FloatDistribution):
            trial.suggest_float(name, kind.low, kind.high, log=kind.log)
        elif isinstance(kind, IntDistribution):
            trial.suggest_int(name, kind.low, kind.high)
        elif isinstance(kind, CategoricalDistribution):
            trial.suggest_categorical(name, kind.choices)

    def points(self) -> Sequence[Any]:
        """Return one draw for each value that the option can take, or none if they are endless."""
        kind = self.distribution
        if self.values is not None:
            return range(len(self.values))
        if isinstance(kind, IntDistribution):
            return range(kind.low, kind.high + 1)
        if not (self.step and isinstance(kind, FloatDistribution)):
            return []
        first, last = round(kind.low / self.step), round(kind.high / self.step)
        multiples = range(first, last + 1)[: MAX_TRIALS + 1]  # Any more are refused alike.
        return [min(max(k * self.step, kind.low), kind.high) for k in multiples]


@dataclass(frozen=True)
class Sweep:
    """What a sweep file asks for."""

    method: str
    arguments: list[str]
    """The options of `lfno fit` in its command."""
    parameters: dict[str, Parameter]
    metric: str | None
    """None stands for the validation error that each fit lowers."""
    goal: Goal
    run_cap: int | None
    rungs: list[int]
    """Epochs after which only the best share `1 / eta` of the trials go on."""
    eta: float

    @classmethod
    def read(cls, path: Path) -> "Sweep":
        """Read a file, or say what is wrong with it."""
        config = read_yaml(path)
        try:
            if not (isinstance(config, dict) and isinstance(config.get("parameters"), dict)):
                raise ValueError("it needs a `method` and `parameters`")
            if config.get("method") not in ("grid", "random", "bayes"):
                raise ValueError("`method` must be grid, random or bayes")
            metric, stopping = (_section(config, x) for x in ("metric", "early_terminate"))
            if (goal := metric.get("goal", "minimize")) not in ("minimize", "maximize"):
                raise ValueError(f"the metric's `goal` must be minimize or maximize, not {goal}")
            sweep = cls(
                config["method"],
                _fit_arguments(config.get("command", ["fit"])),
                dict(_parameters(config["parameters"])),
                str(metric["name"]) if "name" in metric else None,
                goal,
                config.get("run_cap") and int(config["run_cap"]),
                _rungs(stopping),
                float(stopping.get("eta", _DEFAULT_ETA)),
            )
            if sweep.method == "grid" and math.prod(map(len, sweep._axes())) > MAX_TRIALS:
                raise ValueError(f"its grid has over {MAX_TRIALS:,} points")
        except (ValueError, TypeError, AttributeError, KeyError, OverflowError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InputError(f"Cannot run the sweep {path}: {cause}.") from error
        return sweep

    def grid(self) -> list[dict[str, Any]]:
        """Return every combination, as a sampler would draw it."""
        return [
            dict(zip(self.parameters, x, strict=True)) for x in itertools.product(*self._axes())
        ]

    def _axes(self) -> list[Sequence[Any]]:
        axes = {name: parameter.points() for name, parameter in self.parameters.items()}
        for name, points in axes.items():
            if not points:
                raise ValueError(f"a grid needs `values`, whole numbers or a step `q` for {name}")
        return list(axes.values())


def _section(config: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(section := config.get(name) or {}, dict):
        raise ValueError(f"`{name}` must hold named entries, not just {section}")
    return section


def _fit_arguments(command: list[Any]) -> list[str]:
    """Only the options are taken from the command, so a sweep file runs nothing but `lfno fit`."""
    words = list(map(str, command))
    if "fit" not in words:
        raise ValueError("its `command` must run `lfno fit`, and be a list of words")
    return [word for word in words[words.index("fit") + 1 :] if not word.startswith("${args")]


def _parameters(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Parameter]]:
    for name, spec in tree.items():
        if not isinstance(spec, dict):
            raise ValueError(f"{prefix}{name} needs a `value`, `values`, or `min` and `max`")
        if "parameters" in spec:
            yield from _parameters(spec["parameters"], f"{prefix}{name}.")
        else:
            yield prefix + name, _parameter(prefix + name, spec)


def _parameter(name: str, spec: dict[str, Any]) -> Parameter:
    if "probabilities" in spec:
        raise ValueError(f"`probabilities` for {name} run only under `wandb agent`")
    if "value" in spec or "values" in spec:
        values = [spec["value"]] if "value" in spec else spec["values"]
        if not (isinstance(values, list) and values):
            raise ValueError(f"`values` of {name} must be a list")
        return Parameter(CategoricalDistribution(range(len(values))), values)
    whole = all(isinstance(spec.get(end), int) for end in ("min", "max"))
    kind = spec.get("distribution", "int_uniform" if whole else "uniform")
    if kind not in _DISTRIBUTIONS:
        raise ValueError(f"the distribution of {name} must be one of {', '.join(_DISTRIBUTIONS)}")
    low, high = float(spec["min"]), float(spec["max"])
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"{name} needs a finite `min` that is no larger than its `max`")
    if kind.endswith("_values") and low <= 0:
        raise ValueError(f"{kind} needs a `min` above 0 for {name}")
    if kind == "int_uniform":
        return Parameter(IntDistribution(int(low), int(high)))
    if kind == "log_uniform":
        low, high = math.exp(low), math.exp(high)
    step = spec.get("q", 1) if kind.startswith("q_") else None
    if isinstance(step, str):  # YAML reads 1e-1 as text.
        step = float(step)
    if step is not None and not step > 0:
        raise ValueError(f"{name} needs a `q` above 0")
    return Parameter(FloatDistribution(low, high, log="log" in kind), step=step)


def _rungs(stopping: dict[str, Any]) -> list[int]:
    if not stopping:
        return []
    eta = float(stopping.get("eta", _DEFAULT_ETA))
    if stopping.get("type") != "hyperband" or eta <= 1:
        raise ValueError("`early_terminate` must have the type hyperband, and `eta` above 1")
    if "min_iter" in stopping:
        epochs = [float(stopping["min_iter"]) * eta**k for k in range(_MOST_RUNGS)]
    else:
        epochs = [float(stopping["max_iter"]) / eta ** (k + 1) for k in range(stopping["s"])]
    return sorted(max(1, int(epoch)) for epoch in epochs)
