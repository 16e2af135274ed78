"""Reads gin files and `--gin_param` strings into a Config. Nothing is imported or called yet."""

import io
import json
import re
import tokenize
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from gin import config_parser

from tf_hrl.config.presets import presets
from tf_hrl.config.statements import (
    STORED_HEADER,
    UNBOUND,
    Binding,
    Config,
    Import,
    Location,
    Macro,
    Reference,
    did_you_mean,
)
from tf_hrl.config.trust import is_foreign, is_run_config
from tf_hrl.core.errors import UsageError

# What a preset says about its own task, and would be wrong for another.
_TASK_SETTINGS = re.compile(
    r"EnvironmentParameters\.(kwargs|eval_kwargs|max_frames|end_goal|success_fn)"
    r"|(PresetValidationParameters|Subtasks)\..*"
)
_MACRO = ("macro", "gin.macro")  # `%NAME` is short for `@NAME/gin.macro()`.
# Comments and strings come first, so that only a character outside them is a stray one.
_STRAY = re.compile(
    r"""\#[^\n]* | ('{3}|"{3}) (?:\\.|[^\\])*? \1 | (['"]) (?:\\.|[^\\\n])*? \2
    | (?P<stray>[^\t\n\f\r -~])""",
    re.VERBOSE | re.DOTALL,
)


def read_config(gin_files: Iterable[str | Path], gin_params: Iterable[str] = ()) -> Config:
    """Parses files (paths or presets' names), then single bindings, which override them."""
    config = Config()
    for name in gin_files:
        path = _find(str(name), [Path.cwd()])
        if path is None:
            raise UsageError(_not_found(str(name), [Path.cwd()]))
        _read_file(config, path, including=())
    for text in gin_params:
        location = Location(f"--gin_param {text.strip()}", is_stored=text.startswith(STORED_HEADER))
        _read_text(config, text.strip(), lambda _, at=location: at, including=())  # type: ignore[misc]
    return config


def replace_environment(config: Config, env: Any, origin: str = "") -> list[str]:
    """Applies `--env`. Returns the settings of a preset's own task that this takes back."""
    dropped, origin = [], origin or f"--env {env}"
    if config.value("EnvironmentParameters.env", env) != env:
        of_presets = {each.setting: each for each in config.in_force() if each.location.is_preset}
        dropped = list(filter(_TASK_SETTINGS.fullmatch, of_presets))
    for setting in dropped:
        config.override(setting, UNBOUND, origin)
    config.override("EnvironmentParameters.env", env, origin)
    return dropped


def _find(name: str, folders: list[Path]) -> Path | None:
    written = Path(name).expanduser()
    candidates = [folder / written for folder in folders]
    # A checkout's spelling works when installed too, with or without the preset's subfolder.
    preset = presets().get(written.name.removesuffix(".gin"))
    if preset and {"gin", preset.parent.name}.issuperset(written.parent.parts):
        candidates.append(preset)
    path = next((path for path in candidates if path.exists() and not path.is_dir()), None)
    if path and is_run_config(path):  # It stays the run's even if it is a link.
        return path.parent.resolve() / path.name
    return path.resolve() if path and path.is_file() else path


def _not_found(name: str, folders: list[Path]) -> str:
    written = Path(name)
    nearby = [
        str(written.parent / path.name)
        for folder in folders
        for path in (folder / written.parent).glob("*.gin")
    ]
    everything = f"The presets are {', '.join(presets())}."
    hint = did_you_mean(name, nearby) or did_you_mean(written.stem, presets(), everything)
    return f"There is no gin file or preset named '{name}'. {hint}"


def read_text(path: Path) -> str:
    """A gin file's text, in UTF-8 or UTF-16, with plain line ends."""
    try:
        data = path.read_bytes()
        return io.StringIO(data.decode(json.detect_encoding(data)), newline=None).read()
    except OSError as error:
        raise UsageError(f"Cannot read the gin file {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}, is not UTF-8 text. Save it as UTF-8.") from None


def _read_file(config: Config, path: Path, including: tuple[Path, ...]) -> None:
    lines = io.StringIO(read_text(path)).readlines() or [""]
    is_stored = lines[0].startswith(STORED_HEADER) or is_run_config(path)

    def locate(line: int) -> Location:
        line = min(line, len(lines))
        return Location(lines[line - 1].strip(), path, line, is_stored)

    config.files.append(path)
    _read_text(config, "".join(lines), locate, (*including, path))
    config.file_ends.append(len(config.bindings))


def _read_text(
    config: Config, text: str, locate: Callable[[int], Location], including: tuple[Path, ...]
) -> None:
    _refuse_stray_characters(text, locate)
    for statement in _parse(text, locate):
        location = locate(statement.location.line_num)
        if isinstance(statement, config_parser.BindingStatement):
            scope, name, parameter, value, _ = statement
            if scope and parameter == "value" and name in _MACRO:
                (scope, _, name), parameter = scope.rpartition("/"), ""
            config.bindings.append(Binding(scope, name, parameter, value, location))
        elif isinstance(statement, config_parser.ImportStatement):
            if statement.module.partition(".")[0] == "__gin__":
                raise location.error(
                    "Gin's dynamic registration is not supported. Remove this line, and decorate "
                    "your classes with @gin.configurable (a library's: gin.external_configurable) "
                    "in a module that you import here. Built-in names need no import."
                )
            config.imports.append(Import(statement.module, location))
        elif isinstance(statement, config_parser.IncludeStatement):
            _include(config, statement.filename, location, including)


def _refuse_stray_characters(text: str, locate: Callable[[int], Location]) -> None:
    """Names what word processors and web pages put in place of plain characters."""
    for token in _STRAY.finditer(text):
        character, start = token["stray"], token.start()
        if not character or (character.isalpha() and unicodedata.is_normalized("NFKC", character)):
            continue
        column = start - text.rfind("\n", 0, start)
        name = unicodedata.name(character, "a control character").lower()
        raise locate(text.count("\n", 0, start) + 1).error(
            f"Character {column} of this line is U+{ord(character):04X} ({name}), which gin cannot "
            "read. Type the line again, with straight quotes, ordinary spaces and a plain -."
        )


def _include(config: Config, name: str, location: Location, including: tuple[Path, ...]) -> None:
    if is_foreign(location.path):
        raise location.error(
            "A run that you did not write includes another file, which may name code. If you "
            "trust its author, pass --trust, or trust=True in Python."
        )
    folders = [location.path.parent, Path.cwd()] if location.path else [Path.cwd()]
    path = _find(name, folders)
    if path is None:
        raise location.error(f"The include is missing. {_not_found(name, folders)}")
    if path in including:
        circle = " -> ".join(each.name for each in (*including[including.index(path) :], path))
        raise location.error(f"The includes are circular: {circle}. Remove one of them.")
    _read_file(config, path, including)


class _Delegate(config_parser.ParserDelegate):
    def configurable_reference(self, scoped_configurable_name: str, evaluate: bool) -> Any:
        scope, _, name = scoped_configurable_name.rpartition("/")
        if scope and evaluate and name in _MACRO:
            return Macro(scope)
        return Reference(scope, name, evaluate)

    def macro(self, macro_name: str) -> Macro:
        return Macro(macro_name)


def _parse(text: str, locate: Callable[[int], Location]) -> Iterator[Any]:
    start = 1
    try:
        parser = config_parser.ConfigParser(text + "\n", _Delegate())
        for statement in parser:
            yield statement
            start = parser.current_token.start[0]
    except SyntaxError as error:
        raise locate(error.lineno or start).error(_explain(error.msg)) from None
    except tokenize.TokenError as error:
        line = start if "EOF" in error.args[0] else error.args[1][0]
        problem = "A bracket or a quote is never closed, or a character does not belong here."
        raise locate(line).error(problem) from None
    except TypeError:
        raise locate(start).error("A list or a dict cannot be a dict's key.") from None


def _explain(message: str) -> str:
    bare_word = re.search(r"Failed to parse token '(-?[^\W\d]\w*)'", message)
    if not bare_word:
        return (
            f"Cannot parse this: {message.splitlines()[0]} A binding reads Name.parameter = value, "
            "where the value is a Python literal (no arithmetic), @Name, @Name() or %MACRO."
        )
    word = bare_word[1]
    spellings = {"true": "True", "false": "False", "none": "None", "null": "None"}
    spellings |= {"inf": "1e999", "-inf": "-1e999"}
    if word.lower() in spellings:
        return f"{word} is not a value. Write {spellings[word.lower()]}."
    return (
        f"{word} is not a value. For a class or a function write @{word}, or @{word}() to call "
        "it. Text needs quotes; in a shell, put the whole binding in double quotes too."
    )
