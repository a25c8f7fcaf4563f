"""The cause of a parsing error, out of jsonargparse's account of every type that it tried."""

import re

import datamodules

_NOISE = re.compile(
    r"Does not validate|Subtypes:|Errors:|Given value type|Expected a <class 'NoneType'>"
    r"|Expected a path but|Given value: (Namespace|NestedArg|\{)"
)


def gist(message: str) -> str:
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
