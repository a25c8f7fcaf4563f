"""jsonargparse with errors of one line, in place of its account of every type that it tried."""

import re
from argparse import ArgumentError
from typing import Any, NoReturn

import torch
from jsonargparse import Namespace
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser

import datamodules
from lfno.errors import InputError, LfnoError

register_type(torch.device)  # A callback's default, which a run's config has to hold.

_NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value type|Expected a <class 'NoneType'>"
    r"|Expected a path but|Given value: (Namespace|NestedArg|\{)"
)


class Parser(LightningArgumentParser):
    """A parser whose errors are one line."""

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if self.exit_on_error:
            raise InputError(_gist(message))  # Without the page of usage that would bury it.
        raise ArgumentError(None, message) from ex


def instantiate(parser: LightningArgumentParser, config: Namespace, **options: Any) -> Namespace:
    """Build a config's classes, and pass on a constructor's own message if it refuses."""
    try:
        return parser.instantiate(config, **options)
    except ValueError as error:  # jsonargparse wraps what a constructor raises.
        cause: BaseException | None = error
        while cause and not isinstance(cause, LfnoError):
            cause = cause.__cause__
        raise InputError(str(cause or error)) from error


def _gist(message: str) -> str:
    """Return one line: where the option is, and what is wrong with it."""
    lines = (line.strip(" -") for line in message.splitlines())
    text = " ".join(dict.fromkeys(line for line in lines if line and not _NOISE.match(line)))
    text = re.sub(r'Parser key "(\S+)":', r"in `\1`:", text)
    text = re.sub(r"Problem with given class_path '(\S+)':", r"for \1:", text)
    if "dot import path" in text and "Forcing" in message:
        kinds = vars(datamodules).items()
        families = [n for n, kind in kinds if isinstance(kind, type) and _is_family(kind)]
        text += f". The forcing families are {', '.join(families)}."
    return text


def _is_family(kind: type) -> bool:
    return issubclass(kind, datamodules.Forcing) and not kind.__abstractmethods__
