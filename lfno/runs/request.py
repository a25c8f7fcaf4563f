"""What a fit is asked to do. The command line, `lfno.fit`, grids and sweeps all make one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from lfno.errors import InputError
from lfno.options import as_words
from lfno.runs import presets

_SHORT_NAMES = {"-h": "--help", "-c": "--config"}
NO_VALUE = ...
"""The value of an option that takes none, such as `--help`."""


class Option(NamedTuple):
    """One option, under its command-line name. Text is parsed as the command line's would be."""

    name: str
    value: Any

    @property
    def word(self) -> str:
        """The option as one word of a command line."""
        if self.value is NO_VALUE:
            return f"--{self.name}"
        return as_words({self.name: self.value})[0]


@dataclass(frozen=True)
class Request:
    """The `chosen` task, operator and recipe, and the `options` that override them, in order.

    `source` is data that is already in Python, which `datamodules.ArrayData` will hold.
    """

    chosen: dict[str, str] = field(default_factory=dict)
    options: tuple[Option, ...] = ()
    source: Any = None

    def with_options(self, options: Mapping[str, Any] | Iterable[tuple[str, Any]]) -> "Request":
        """Return a copy with later options. `task`, `operator` and `recipe` choose presets."""
        chosen, later = dict(self.chosen), []
        for name, value in options.items() if isinstance(options, Mapping) else options:
            if name in presets.KINDS:
                chosen[name] = presets.checked(name, str(value))
            else:
                later.append(Option(name, value))
        return replace(self, chosen=chosen, options=(*self.options, *later))

    def with_words(self, words: Iterable[str]) -> "Request":
        """Return a copy with later options, given as the words of a command line."""
        options: list[Option] = []
        for word in words:
            word = _SHORT_NAMES.get(word, word)
            if word.startswith("--"):
                name, equals, text = word.removeprefix("--").partition("=")
                options.append(Option(name, text if equals else NO_VALUE))
            elif options and options[-1].value is NO_VALUE:
                options[-1] = options[-1]._replace(value=word)
            else:
                raise InputError(f"{word!r} belongs to no option. Options start with `--`.")
        return self.with_options(options)

    def words(self) -> list[str]:
        """Return the options as the words of a command line, without the presets."""
        return [option.word for option in self.options]

    def gives(self, name: str) -> bool:
        """Whether an option is given."""
        return any(option.name == name for option in self.options)

    def value(self, name: str) -> Any:
        """Return the last value given for an option, or None."""
        value = dict(self.options).get(name)
        if value is NO_VALUE:
            raise InputError(f"`--{name}` needs a value.")
        return None if isinstance(value, str) and value == "null" else value

    def without(self, name: str) -> "Request":
        """Return a copy that does not give an option."""
        return replace(self, options=tuple(x for x in self.options if x.name != name))
