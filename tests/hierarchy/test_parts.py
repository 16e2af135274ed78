"""Variables on goal spaces and relabellers belong to one level, and are saved with it."""

import keras
import tensorflow as tf

from tests import toys
from tf_hrl.graph import AgentParameters
from tf_hrl.hierarchy import GoalSpace, Relabeller


class Scaled(GoalSpace):
    def __init__(self):
        super().__init__([0], -1, 1)
        self.scale = tf.Variable(1.0)

    def achieved(self, observation):
        return self.scale * super().achieved(observation)


class Counting(Relabeller):
    def __init__(self, given=None):
        self.early, self.given, self.layer = tf.Variable(0.0), given, keras.layers.Dense(1)

    def build(self, level):
        super().build(level)
        self.late = tf.Variable(0.0)
        self.layer.build([None, 1])
        self.references = level.real_environment, level.below and level.below.agent


def levels(relabeller, goals):
    return [
        toys.level(
            lambda spaces: toys.Scripted(spaces, offset=1),
            relabellers=[relabeller],
            in_action_space=goals if index else None,
        )
        for index in range(3)
    ]


def test_each_level_saves_variables_of_its_own():
    graph = toys.build(levels(Counting(), Scaled()), toys.Counter)
    own = ["agent/offset", *(f"relabellers/0/{x}" for x in ("early", "late", "layer/0", "layer/1"))]
    own += ["trained_on/actions", "trained_on/observation"]
    assert [sorted(level.variables()) for level in graph.levels] == [
        own,
        *[sorted([*own, "goals/scale", "trained_on/goals"])] * 2,
    ]
    before = graph.get_state()
    graph.levels[1].in_action_space.scale.assign(2)
    graph.levels[1].relabellers[0].early.assign(3)
    graph.levels[2].relabellers[0].layer.bias.assign([4])
    assert sorted(toys.changed(before, graph.get_state())) == [
        "level_1/goals/scale",
        "level_1/relabellers/0/early",
        "level_2/relabellers/0/layer/1",
    ]
    graph.set_state(before)
    assert graph.levels[1].in_action_space.scale == 1


def test_a_variable_that_the_user_passes_in_stays_theirs():
    given = tf.Variable(0.0)
    assert Counting(given).own_copy().given is given


def test_a_level_loads_without_the_relabellers_that_it_was_trained_with():
    trained = toys.build(levels(Counting(), Scaled())[::2], toys.Counter).levels[1]
    trained.in_action_space.scale.assign(2)
    weights = {name: x.numpy() for name, x in trained.variables().items()}
    loaded = AgentParameters(
        trained.parameters.agent, in_action_space=Scaled(), initial_weights=weights
    )
    graph = toys.build([toys.level(toys.Scripted), loaded], toys.Counter)
    assert graph.levels[1].in_action_space.scale == 2
