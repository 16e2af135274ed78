import importlib
import inspect

import pytest

from tf_hrl.agents import Agent, ConfiguredAgent
from tf_hrl.config.registry import built_ins
from tf_hrl.filters import ActionFilter, ObservationFilter, RewardFilter
from tf_hrl.hierarchy import DirectiveSpace, Learner, OneHotDirectives, Relabeller, Skill

BASES = (
    Agent,
    ConfiguredAgent,
    ActionFilter,
    ObservationFilter,
    RewardFilter,
    DirectiveSpace,
    Learner,
    OneHotDirectives,
    Relabeller,
    Skill,
)


@pytest.mark.parametrize("package", ["agents", "filters", "hierarchy"])
def test_every_exported_part_has_a_name_in_gin_and_no_base_class_has(package):
    module, named = importlib.import_module(f"tf_hrl.{package}"), [x.target for x in built_ins()]
    classes = filter(inspect.isclass, (getattr(module, name) for name in module.__all__))
    parts = [each for each in classes if issubclass(each, BASES)]
    assert [each for each in parts if (each in named) == (each in BASES)] == []
