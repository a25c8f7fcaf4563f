"""Taking a command's own words off its command line, so that the rest can go to a fit."""

from lfno.errors import InputError
from lfno.runs import presets


def take_option(arguments: list[str], name: str) -> tuple[str | None, list[str]]:
    """Remove every `--name value` and `--name=value`, and return the last value and the rest."""
    value, rest, words = None, [], iter(arguments)
    for word in words:
        if word.startswith(f"--{name}="):
            value = word.partition("=")[2]
        elif word != f"--{name}":
            rest.append(word)
        elif (value := next(words, "--")).startswith("--"):
            raise InputError(f"`--{name}` needs a value.")
    return value, rest


def take_group(arguments: list[str], *groups: str) -> tuple[list[str], list[str]]:
    """Split off the options `--group.*`, with their values, from the rest."""
    taken: list[str] = []
    rest: list[str] = []
    inside = False
    for word in arguments:
        if word.startswith("--"):
            inside = word.startswith(tuple(f"--{group}." for group in groups))
        (taken if inside else rest).append(word)
    return taken, rest


def take_subject(arguments: list[str], usage: str) -> tuple[str, list[str]]:
    """Split off the word that a command acts on, or show its usage."""
    if arguments[:1] in (["-h"], ["--help"]):
        print(usage)
        raise SystemExit(0)
    if not arguments or arguments[0].startswith("-"):
        raise InputError(f"The first argument is missing.\n{usage}")
    return arguments[0], arguments[1:]


def take_choices(arguments: list[str]) -> tuple[dict[str, str], list[str]]:
    """Remove the choices from anywhere in the arguments. An operator may be a class's path."""
    chosen = {}
    for kind in presets.KINDS:
        name, arguments = take_option(arguments, kind)
        if name is not None:
            chosen[kind] = presets.checked(kind, name)
    return chosen, arguments
