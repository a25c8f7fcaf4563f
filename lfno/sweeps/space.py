"""A sweep file in W&B's format: its command, its search space and its stopping rule."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from lfno.errors import InputError
from lfno.options import read_yaml

MAX_TRIALS = 100_000
_KNOWN = "uniform, int_uniform, q_uniform, log_uniform, log_uniform_values, q_log_uniform_values"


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
        return round(round(drawn / self.step) * self.step, 12) if self.step else drawn


@dataclass(frozen=True)
class Sweep:
    """What a sweep file asks for."""

    method: str
    arguments: list[str]
    """The options of `lfno fit` in its command."""
    parameters: dict[str, Parameter]
    metric: str
    sign: int
    """1 if the metric is minimised, and else -1."""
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
                str(metric.get("name", "val/rel_l2")),
                -1 if goal == "maximize" else 1,
                config.get("run_cap") and int(config["run_cap"]),
                _rungs(stopping),
                float(stopping.get("eta", 3)),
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

    def _axes(self) -> list[range]:
        axes = []
        for name, parameter in self.parameters.items():
            if parameter.values is not None:
                axes.append(range(len(parameter.values)))
            elif isinstance(kind := parameter.distribution, IntDistribution):
                axes.append(range(kind.low, kind.high + 1))
            else:
                raise ValueError(f"a grid needs `values`, or whole numbers, for {name}")
        return axes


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
    if kind not in _KNOWN.split(", "):
        raise ValueError(f"the distribution of {name} must be one of {_KNOWN}")
    low, high = float(spec["min"]), float(spec["max"])
    if not -math.inf < low <= high < math.inf:
        raise ValueError(f"{name} needs a finite `min` that is no larger than its `max`")
    if kind.endswith("_values") and low <= 0:
        raise ValueError(f"{kind} needs a `min` above 0 for {name}")
    if kind == "int_uniform":
        return Parameter(IntDistribution(int(low), int(high)))
    if kind == "log_uniform":
        low, high = math.exp(low), math.exp(high)
    q = spec.get("q", 1)
    step = (q if isinstance(q, int) else float(q)) if kind.startswith("q_") else None
    return Parameter(FloatDistribution(low, high, log="log" in kind), step=step)


def _rungs(stopping: dict[str, Any]) -> list[int]:
    if not stopping:
        return []
    eta = float(stopping.get("eta", 3))
    if stopping.get("type") != "hyperband" or eta <= 1:
        raise ValueError("`early_terminate` must have the type hyperband, and `eta` above 1")
    if "min_iter" in stopping:
        epochs = [float(stopping["min_iter"]) * eta**k for k in range(20)]
    else:
        epochs = [float(stopping["max_iter"]) / eta ** (k + 1) for k in range(stopping["s"])]
    return sorted(max(1, int(epoch)) for epoch in epochs)
