"""The run folder."""

import json
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import FileLock, Timeout

from lfno.errors import InputError
from lfno.files import write_bytes
from lfno.options import AUTO
from lfno.reporting import stored_config

FORMAT = 2
BATCHING = ("data.batch_size", "data.batches_per_epoch", "data.overlap", "data.resident")
_NOT_THE_SAMPLES = (*BATCHING, "data.score")


@dataclass(frozen=True)
class Run:
    """The files of one fit."""

    folder: Path

    @classmethod
    def named(cls, label: str) -> "Run":
        """Return a place for a new run under `logs/`."""
        parts = cls.safe_name(label), time.strftime("%Y%m%d-%H%M%S"), secrets.token_hex(4)
        return cls(Path("logs") / "-".join(parts))

    @contextmanager
    def created(self, config: dict[str, Any]) -> Iterator[None]:
        """Hold the folder, which must be empty, and write its config."""
        self.check_unused()
        with self.held():
            self.check_unused()  # Another fit may have come and gone meanwhile.
            self.write_config(config)
            yield

    def check_unused(self) -> None:
        """Refuse a folder that holds anything but what a fit killed at its start leaves."""
        entries = self.folder.iterdir() if self.folder.is_dir() else ()
        in_use = any(entry.suffix != ".partial" and entry != self._lock for entry in entries)
        if in_use or self.folder.is_file():
            resume = f", or resume it with `--ckpt_path {self.last}`" if self.has_config() else ""
            raise InputError(
                f"{self.folder} is in use, and a run is never overwritten. Choose another "
                f"`--run_dir`{resume}."
            )

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other fits out of the folder, for as long as this process lives."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._lock).acquire(timeout=0.5)
        except Timeout:
            raise InputError(f"Another fit is running in {self.folder}.") from None
        with lock:
            for partial in self.folder.glob(".*.partial"):
                partial.unlink()
            yield

    def is_busy(self) -> bool:
        """Whether a fit is running in the folder."""
        try:
            with FileLock(self._lock, timeout=0) if self._lock.exists() else nullcontext():
                return False
        except Timeout:
            return True

    def has_config(self) -> bool:
        """Whether a fit has begun here."""
        return self.config.is_file()

    @property
    def _lock(self) -> Path:
        return self.folder / ".lock"

    @staticmethod
    def safe_name(label: str) -> str:
        """Return a label as a folder's name."""
        return re.sub(r"[^\w.+-]+", "_", label).lstrip(".")

    @classmethod
    def at(cls, path: Path) -> "Run":
        """Return where the run of a folder, or of a checkpoint, would be. It may not exist."""
        return cls(path.parent if path.is_file() else path)

    @classmethod
    def open(cls, path: Path) -> "Run":
        """Find the run of a folder, or of a checkpoint in one."""
        run = cls.at(path)
        if not run.config.is_file():
            raise InputError(f"{path} is not a run folder, nor in one: there is no {run.config}.")
        return run

    @property
    def config(self) -> Path:
        """Every option, resolved."""
        return self.folder / "config.yaml"

    @property
    def best(self) -> Path:
        """The checkpoint with the lowest validation error."""
        return self.folder / "best.ckpt"

    @property
    def last(self) -> Path:
        """The checkpoint to resume from."""
        return self.folder / "last.ckpt"

    @property
    def curve(self) -> Path:
        """The learning curve."""
        return self.folder / "curve.csv"

    @property
    def metrics(self) -> Path:
        """The test errors. It is written last, so it marks a finished run."""
        return self.folder / "metrics.json"

    def picture(self, name: str) -> Path:
        """Return the path of a picture."""
        return self.folder / f"{name}.png"

    def is_auto(self) -> bool:
        """Whether the run fits several operators."""
        return self.read_config()["labels"].get("operator") == AUTO

    def chosen(self) -> "Run":
        """Return the run that fitted the best checkpoint: this one, or one within it."""
        if not self.is_auto():
            return self
        if not self.metrics.exists():
            raise InputError(
                f"{self.folder} has not chosen its operator yet. Resume it with `lfno fit "
                f"--ckpt_path {self.last}`, or name a run folder within it."
            )
        return Run.open(self.folder / self.safe_name(str(self.read_metrics().get("auto/chosen"))))

    def write_config(self, config: dict[str, Any]) -> None:
        """Replace the config."""
        stored = stored_config.escaped({"format": FORMAT} | config)
        text = yaml.safe_dump(stored, sort_keys=False, allow_unicode=True)
        write_bytes(self.config, text.encode())

    def read_config(self) -> dict[str, Any]:
        """Return the config as plain values, in today's format. It imports nothing."""
        try:
            config = yaml.safe_load(self.config.read_bytes())
        except yaml.YAMLError:
            config = None
        if not (isinstance(config, dict) and {"labels", "data", "operator"} <= config.keys()):
            raise InputError(f"{self.config} is not the config of an lfno run.")
        version = config.pop("format", 1)
        self._check_format(version)
        return stored_config.migrated(stored_config.unescaped(config), version)

    def _check_format(self, version: Any) -> None:
        if version not in range(1, FORMAT + 1):
            raise InputError(
                f"{self.folder} has format {version}, and this lfno reads up to {FORMAT}. Upgrade "
                "lfno."
            )

    def read_score(self) -> str:
        """Return the name of the error that the fit lowers, such as `nrmse`."""
        return self.read_config()["data"].get("init_args", {}).get("score") or "rel_l2"

    def read_curve(self) -> dict[str, np.ndarray]:
        """Return the learning curve by column."""
        header, *rows = self.curve.read_text().split("\n")[:-1]  # A row may be half written.
        names = header.split(",")
        table = np.array([row.split(",") for row in rows], dtype=float).reshape(-1, len(names))
        return dict(zip(names, table.T, strict=True))

    def read_metrics(self) -> dict[str, Any]:
        """Return the results."""
        try:
            metrics = json.loads(self.metrics.read_bytes())
            version = metrics["format"]
        except (ValueError, LookupError, TypeError) as error:
            raise InputError(f"{self.metrics} does not hold the results of an lfno run.") from error
        self._check_format(version)
        return metrics

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Record the results, and the folder's format."""
        write_bytes(
            self.metrics, json.dumps({"format": FORMAT} | metrics, indent=2).encode() + b"\n"
        )


def flatten(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield a config's options under the dotted names of the command line."""
    for key, value in config.items():
        name = prefix if key in ("init_args", "class_path") else f"{prefix}.{key}".lstrip(".")
        if isinstance(value, dict):
            yield from flatten(value, name)
        else:
            yield name, value.rpartition(".")[2] if key == "class_path" else value


def data_options(config: dict[str, Any]) -> dict[str, Any]:
    """Return the options that decide what the samples are, and not how they are batched."""
    return {k: v for k, v in flatten(config) if k.startswith("data") and k not in _NOT_THE_SAMPLES}
