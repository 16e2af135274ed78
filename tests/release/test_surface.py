"""All that the release offered is still there, and is called the same way."""

import functools
import importlib
import json
import sys

import pytest

from tests.release import surface
from tf_hrl._moved import new_path
from tf_hrl.config.presets import presets
from tf_hrl.config.registry import Registry
from tf_hrl.config.statements import Config, Location

RELEASE = json.loads(surface.RECORDED.read_bytes())
# tf-agents installs only before Python 3.12.
MODULES = [x for x in RELEASE["modules"] if sys.version_info < (3, 12) or ".tfagents" not in x]


def takes_the_same_calls(now, then):
    """Whether old arguments keep their places and defaults, and new ones are optional."""

    def split(arguments):
        end = next((i for i, x in enumerate(arguments) if x.startswith("*")), len(arguments))
        return arguments[:end], [x for x in arguments[end:] if x != "*"]

    def matches(new, old):  # a required argument may have gained a default
        return old in (new, new.partition("=")[0])

    (places, keywords), (old_places, old_keywords) = split(now), split(then)
    if len(places) < len(old_places) or not all(map(matches, places, old_places)):
        return False
    rest = places[len(old_places) :] + keywords
    kept = all(any(matches(new, old) for new in rest) for old in old_keywords)
    return kept and all("=" in new or "*" in new or new in old_keywords for new in rest)


@pytest.mark.parametrize(
    ("now", "fits"),
    [
        ("a b=1 c=0 * d=2 e=3", True),
        ("a=0 b=1 d=2", True),
        ("a b=2 * d=2", False),
        ("a c=0 b=1 * d=2", False),
        ("a b=1", False),
        ("a b=1 * d=2 e", False),
    ],
)
def test_the_rule_for_arguments(now, fits):
    assert takes_the_same_calls(now.split(), ["a", "b=1", "*", "d=2"]) == fits


def test_every_module_has_its_names_and_they_take_the_same_arguments():
    broken = []
    for path in MODULES:
        module = importlib.import_module(path)
        assert module is importlib.import_module(new_path(path) or path)
        for name, then in RELEASE["modules"][path].items():
            try:
                value = functools.reduce(getattr, name.split("."), module)
            except AttributeError:
                broken.append(f"{path}.{name} is gone")
                continue
            if then is not None and not takes_the_same_calls(now := surface.arguments(value), then):
                broken.append(f"{path}.{name} took {then}, and takes {now}")
    assert not broken, "\n".join(broken)


def test_every_exported_name_is_still_exported():
    for path in filter(RELEASE["exported"].get, MODULES):
        module = importlib.import_module(path)
        assert set(RELEASE["exported"][path]) <= set(module.__all__)
        assert [name for name in module.__all__ if not hasattr(module, name)] == []


def test_every_flag_keeps_its_default():
    flags = surface.flags()
    for command, recorded in RELEASE["flags"].items():
        assert {flag: flags[command].get(flag) for flag in recorded} == recorded


def test_every_gin_name_means_what_it_did():
    registry = Registry(Config())
    for selector in RELEASE["selectors"]:
        for name in (selector, selector.rpartition(".")[2]):
            assert registry.find(name, Location(name)).selector == selector


def test_every_preset_is_still_shipped():
    assert set(RELEASE["presets"]) <= set(presets())
