"""What the released manual shows still works, or CHANGELOG.md gives its upgrade step."""

import functools
import importlib
import json
import re
import sys
from pathlib import Path

import pytest

from tests.release.kept import DATA
from tf_hrl.cli.main import _parser
from tf_hrl.config.presets import presets
from tf_hrl.config.reading import read_config
from tf_hrl.config.registry import PRIVATE_SETTINGS, built_ins

DOCUMENTED = json.loads((DATA / "documented.json").read_bytes())
CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"


def missing_from_python():
    for path, names in DOCUMENTED["python"].items():
        if ".tfagents" in path and sys.version_info >= (3, 12):  # where tf-agents does not install
            continue
        for name in names.split():
            try:
                functools.reduce(getattr, name.split("."), importlib.import_module(path))
            except ImportError:
                yield path
            except AttributeError:
                yield name


def missing_from_gin():
    known = {each.name: each for each in built_ins()}
    for name, settings in DOCUMENTED["gin"].items():
        if name not in known:
            yield name
            continue
        for parameter in settings.split():
            if not known[name].accepts(parameter) or f"{name}.{parameter}" in PRIVATE_SETTINGS:
                yield f"{name}.{parameter}"


def missing_flags():
    (commands,) = _parser()._subparsers._group_actions
    for name, flags in DOCUMENTED["command"].items():
        yield from set(flags.split()) - set(commands.choices[name]._option_string_actions)


def missing_presets():
    for name in DOCUMENTED["presets"]:
        if name not in presets():
            yield name
        else:
            assert read_config([f"gin/{name}.gin"]).files[0] == presets()[name]


@pytest.mark.parametrize(
    "missing", [missing_from_python, missing_from_gin, missing_flags, missing_presets]
)
def test_what_is_gone_stands_in_the_changelog_under_its_old_name(missing):
    def is_listed(name):
        # A member may stand beside its class, as in "`Level`: `embed` and `view` are gone".
        parts = [rf"(?<![\w-]){re.escape(part)}\b" for part in name.split(".")]
        entries = re.split(r"\n(?=- |#)", CHANGELOG.read_text("utf-8"))
        return any(all(re.search(part, entry) for part in parts) for entry in entries)

    assert [name for name in missing() if not is_listed(name)] == []
