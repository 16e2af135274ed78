"""The runs that the release recorded, and the checks that hold later code to them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

DATA = Path(__file__).parents[1] / "data/release"
NAMES = sorted(path.parent.name for path in DATA.glob("*/expected.json"))
_QUICK = ("hac", "hac_format_2", "hdqn_format_3", "loaded_level", "own_function", "sac_hindsight")
RUNS = [x if x in _QUICK else pytest.param(x, marks=pytest.mark.slow) for x in NAMES]


def copy_of(name, folder):
    return shutil.copytree(DATA / name / "run", folder / name)


def expected(name):
    return json.loads((DATA / name / "expected.json").read_bytes())


def expected_arrays(name, group):
    with np.load(DATA / name / "expected.npz") as arrays:
        return {key.partition("/")[2]: x for key, x in arrays.items() if key.startswith(group)}


def assert_holds(found, recorded, where=""):
    """Every recorded metric is there under its name, with nearly its value. There may be more."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert key in found, f"{where}/{key} is gone"
            assert_holds(found[key], value, f"{where}/{key}")
    elif isinstance(recorded, list):
        for index, pair in enumerate(zip(found, recorded, strict=True)):
            assert_holds(*pair, f"{where}/{index}")
    elif isinstance(recorded, float):
        assert found == pytest.approx(recorded, rel=1e-3, abs=1e-4), where
    else:
        assert found == recorded, where


def format_of(name):
    return json.loads((DATA / name / "run/run.json").read_bytes())["format_version"]
