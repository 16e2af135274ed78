"""A parsed config: bindings and imports that remember where they were written."""

import dataclasses
import difflib
import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tf_hrl.config import presets
from tf_hrl.core.errors import UsageError

STORED_HEADER = "# The resolved config of this run."


@dataclasses.dataclass(frozen=True)
class Location:
    """A line of a gin file, or (with no path) a command-line flag."""

    text: str
    path: Path | None = None
    line: int = 0
    is_stored: bool = False
    """Whether tf_hrl wrote it for a run, so that it may bind the private settings."""

    @property
    def is_preset(self) -> bool:
        return self.path is not None and self.path.is_relative_to(presets.presets_dir())

    @property
    def rank(self) -> int:
        """0 for a preset, 1 for the user's files, and 2 for single bindings and flags."""
        return 2 if self.path is None else int(not self.is_preset)

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}: {self.text}" if self.path else self.text

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{problem}\n  in {self}")


@dataclasses.dataclass(frozen=True)
class Reference:
    """`@scope/name`, or `@scope/name()` if called."""

    scope: str
    name: str
    called: bool

    def __repr__(self) -> str:
        return f"@{scoped(self.scope, self.name)}{'()' if self.called else ''}"


@dataclasses.dataclass(frozen=True)
class Macro:
    """`%name`."""

    name: str

    def __repr__(self) -> str:
        return f"%{self.name}"


@dataclasses.dataclass(frozen=True, eq=False)
class Supplied:
    """A Python value that gin cannot write. A stored config has `SUPPLIED` in its place."""

    value: Any

    def __repr__(self) -> str:
        return repr(SUPPLIED)


SUPPLIED = Macro("tf_hrl.SUPPLIED")
UNBOUND: Any = object()
"""The value of a binding that takes an earlier one back."""


@dataclasses.dataclass(frozen=True, eq=False)
class Binding:
    """`scope/name.parameter = value`. Without a parameter it defines the macro `scope/name`."""

    scope: str
    name: str
    parameter: str
    value: Any
    location: Location

    @property
    def target(self) -> str:
        """The left side, as written."""
        name = scoped(self.scope, self.name)
        return f"{name}.{self.parameter}" if self.parameter else name

    @property
    def setting(self) -> str:
        """The left side without scope or module, such as `TD3Agent.discount`."""
        return f"{self.name.rpartition('.')[2]}.{self.parameter}"

    def __str__(self) -> str:
        return f"{self.target} = {to_gin(self.value)}"


@dataclasses.dataclass(frozen=True)
class Import:
    """`import module`."""

    module: str
    location: Location


@dataclasses.dataclass
class Config:
    """Statements in the order read. `in_force` says which of them count."""

    bindings: list[Binding] = dataclasses.field(default_factory=list)
    imports: list[Import] = dataclasses.field(default_factory=list)
    files: list[Path] = dataclasses.field(default_factory=list)
    """Every file read, each before those it includes."""
    file_ends: list[int] = dataclasses.field(default_factory=list)
    """How many bindings had been read at the end of each file."""
    asked_for: set[str] = dataclasses.field(default_factory=set)
    """Code that the user has named in another config, so that any run may name it too."""

    def in_force(self) -> list[Binding]:
        return in_force(self.bindings)

    def value(self, setting: str, default: Any = None) -> Any:
        """The last value written for a setting, unchecked. It needs no import, so it is quick."""
        bindings = sorted(self.bindings, key=lambda each: each.location.rank)
        values = [each.value for each in bindings if each.setting == setting]
        if not values or values[-1] is UNBOUND:
            return default
        macros = {Macro(each.target): each.value for each in bindings if not each.parameter}
        value = values[-1]
        while isinstance(value, Macro) and value in macros:
            value = macros.pop(value)
        return value

    def override(self, setting: str, value: Any, origin: str) -> None:
        """Binds a setting in every scope that has it, so that no earlier binding outranks it."""
        name, _, parameter = setting.partition(".")
        scopes = dict.fromkeys(each.scope for each in self.bindings if each.setting == setting)
        self.file_ends.append(len(self.bindings))
        for scope in scopes or [""]:
            self.bindings.append(Binding(scope, name, parameter, value, Location(origin)))


def in_force(
    bindings: Iterable[Binding], key: Callable[[Binding], Any] = lambda each: each.setting
) -> list[Binding]:
    """Leaves out the bindings that others override. `key` tells which setting each one binds.

    A binding overrides those of a lower `Location.rank` in its scope and in all narrower ones.
    Within a rank gin's rules hold: the later of two in one scope counts, and others stay.
    """
    settings: dict[Any, dict[str, Binding]] = {}
    for new in sorted(bindings := list(bindings), key=lambda each: each.location.rank):
        scopes = settings.setdefault(key(new) if new.parameter else new.target, {})
        # A Python value that is passed again takes only its own place.
        if not (new.scope in scopes and SUPPLIED in leaves_of(scopes[new.scope].value)):
            for scope, old in list(scopes.items()):
                if old.location.rank < new.location.rank and encloses(new.scope, scope):
                    del scopes[scope]
        scopes[new.scope] = new
    kept = {each for scopes in settings.values() for each in scopes.values()}
    return [each for each in bindings if each in kept and each.value is not UNBOUND]


def encloses(outer: str, scope: str) -> bool:
    return not outer or f"{scope}/".startswith(f"{outer}/")


def scoped(scope: str, name: str) -> str:
    return f"{scope}/{name}" if scope else name


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to everything inside gin's lists, tuples and dicts."""
    if type(value) is dict:
        return {function(key): map_leaves(function, item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_leaves(function, item) for item in value)
    return function(value)


def leaves_of(value: Any) -> list[Any]:
    """Returns all that lies inside a value's lists, tuples and dicts."""
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves


def to_gin(value: Any) -> str:
    """A value as gin text that parses back to it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{to_gin(k)}: {to_gin(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(to_gin, value)) + "]"
    if isinstance(value, tuple):
        return "(" + ", ".join(map(to_gin, value)) + (",)" if len(value) == 1 else ")")
    if isinstance(value, float) and math.isinf(value):
        return "1e999" if value > 0 else "-1e999"  # Gin has no name for infinity.
    return repr(value)


def did_you_mean(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the nearest known word, or `otherwise` if none is near."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f"Did you mean {by_lower_case[nearest[0]]}?" if nearest else otherwise
