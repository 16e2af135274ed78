"""The recorded behaviour of the original modules, from tests/data/."""

import functools
import json
from pathlib import Path

import pytest


@functools.cache
def _recording(name):
    return json.loads((Path(__file__).parent / "data" / f"{name}.json").read_text("utf-8"))["cases"]


def cases(name, *functions, failed=False):
    """The cases of `functions` (by default, of all) in which the original failed, or did not."""
    return [
        case
        for case in _recording(name)
        if (not functions or case["fn"] in functions) and ("error" in case) == failed
    ]


def each(chosen):
    """Runs a test once for each case, as its argument `case`."""
    assert chosen, "no golden case was selected"
    return pytest.mark.parametrize("case", chosen, ids=[case["id"] for case in chosen])
