"""The two pages that docs/make_reference.py writes."""

import importlib
import runpy
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture(scope="module")
def pages():
    renderers = runpy.run_path(str(DOCS / "make_reference.py"))["PAGES"]
    return {name: render() for name, render in renderers.items()}


@pytest.mark.parametrize("name", ["config.md", "api.md"])
def test_the_page_is_current(pages, name):
    written = (DOCS / name).read_text(encoding="utf-8")
    assert written == pages[name], "Run `python docs/make_reference.py`."


def test_a_setting_is_described_in_the_config_reference_alone(pages):
    assert "| `num_envs` | `1` | Copies that training steps together." in pages["config.md"]
    assert "Copies that training steps together" not in pages["api.md"]
    assert "[EnvironmentParameters](config.md#environmentparameters)" in pages["api.md"]


@pytest.mark.parametrize("module", ["agents", "envs", "graph", "runs", "serving", "tf_util"])
def test_the_api_reference_lists_what_a_module_exports(pages, module):
    (row,) = (x for x in pages["api.md"].splitlines() if x.startswith(f"| `tf_hrl.{module}` |"))
    for name in importlib.import_module(f"tf_hrl.{module}").__all__:
        assert f"[{name}](" in row


@pytest.mark.parametrize(
    "usage",
    [
        "flat_grad(loss, var_list, grad_ys=None, *, tape=None)",  # a function
        "train_and_act(steps)",  # inherited from a class that is not public
        "act(observation, is_first=None, action_mask=None, info=None)",  # of a loaded policy
        "to_tf_policy(source)",  # from a module that may not be importable
    ],
)
def test_the_api_reference_shows_how_to_call(pages, usage):
    assert f"`{usage}`" in pages["api.md"]
