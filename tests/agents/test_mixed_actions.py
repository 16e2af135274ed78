"""Dict and Tuple actions, from the environment to the export."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

import tf_hrl
from tests import toys
from tf_hrl.agents import PDQNAgent
from tf_hrl.core.actions import ActionLayout
from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import action_parts, flat_action
from tf_hrl.datasets.parameters import DatasetParameters
from tf_hrl.datasets.reading import fitted, read_dataset
from tf_hrl.serving import load_policy
from tf_hrl.serving.evaluation import Recording, evaluate_export
from tf_hrl.serving.export import export_policy

PARTS = st.sampled_from(
    [
        spaces.Discrete(3, start=-1),
        spaces.MultiDiscrete([[2, 3]]),
        spaces.MultiBinary(2),
        spaces.Box(2, 5, (2, 1)),
        spaces.Box(-1, 0.1, (), np.float64),
        spaces.Box(0, 3, (1,), np.int32),
    ]
)


def nested(children):
    lists = st.lists(children, min_size=1, max_size=3)
    return lists.map(spaces.Tuple) | lists.map(
        lambda x: spaces.Dict(dict(zip("cab", x, strict=False)))
    )


@given(space=nested(PARTS | nested(PARTS)))
def test_a_nested_action_survives_its_flat_form_in_numpy_and_in_tensorflow(space):
    layout = ActionLayout(space)
    layout.space.seed(0)
    action = layout.unflat(layout.space.sample())
    assert space.contains(action)
    flat = layout.flat(action)
    assert layout.space.contains(flat)
    parts = action_parts(layout, tf.constant(flat[None]))
    np.testing.assert_array_equal(flat_action(layout, layout.nest(parts)), [flat])
    for part, own in zip(*map(tf.nest.flatten, (layout.nest(parts), action)), strict=True):
        np.testing.assert_allclose(part[0], own, rtol=1e-6)


class Dial(gymnasium.Env):
    """Tool 1 is best with the force that is shown. Tool 2 would pay more, but is always barred."""

    observation_space = spaces.Box(10, 20, (1,))
    action_space = spaces.Dict({"force": spaces.Box(10, 20, (1,)), "tool": spaces.Discrete(3)})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wanted = self.np_random.uniform(12, 18, 1).astype(np.float32)
        return self.wanted, {}

    def action_masks(self):
        return {"force": None, "tool": np.int8([1, 1, 0])}

    def step(self, action):
        assert self.action_space.contains(action)
        assert action["tool"] != 2
        reward = 1 - abs(action["force"] - self.wanted).item() / 5 if action["tool"] else 0.3
        return self.wanted, reward, True, False, {}


@pytest.mark.slow
@pytest.mark.parametrize(("preset", "steps"), [("pdqn", 4000), ("ppo", 24_000)])
def test_a_preset_learns_a_masked_choice_with_a_number_and_exports_each_part(
    preset, steps, tmp_path
):
    with closing(
        tf_hrl.Model(preset, Dial, 100, {"ScheduleParameters.evaluation_steps": 0})
    ) as model:
        model.train(steps, progress_bar=False)
        version, task = model.export(tmp_path, tflite=True), model.graph.env_params
    assert evaluate_export(version, task, 20).return_mean > 0.85
    policy = load_policy(version)
    assert set(policy.description["outputs"]) == {"action_force", "action_tool", "state"}
    action = policy.act(np.float32([15]), action_mask=Dial().action_masks())
    assert action == {"force": pytest.approx([15], abs=1), "tool": 1}
    batch = policy.act(np.float32([[13], [17]]), action_mask=[[1, 0, 0], [0, 1, 0]])
    assert batch["tool"].tolist() == [0, 1]


CHOICES = spaces.Tuple([spaces.Discrete(2, start=3), spaces.MultiBinary(2)])
NUMBERS = spaces.Dict({"arm": spaces.Box(1, 2, (2,)), "grip": spaces.Box(-5, -4, ())})
MIXED = spaces.Tuple([CHOICES, NUMBERS])


@pytest.mark.parametrize(
    ("agent", "actions"),
    [("dqn", CHOICES), ("sac", NUMBERS), ("ppo", MIXED), (partial(PDQNAgent, batch_size=4), MIXED)],
)
def test_every_agent_gives_legal_actions_of_the_kind_that_it_takes(agent, actions, tmp_path):
    make = partial(toys.Noise, spaces.Box(0, 1, (1,)), actions)
    graph = toys.build([toys.level(agent)], make)
    graph.heatup(2)
    graph.train_and_act(3)
    assert len(toys.simulator(graph).received) == 5  # It insists on legal ones.
    assert actions.contains(load_policy(export_policy(graph.policy, tmp_path)).act(np.float32([0])))


def test_a_tensor_task_gets_its_actions_nested():
    class Paid(toys.Counter):
        def step(self, state, action, rng):
            return (
                state,
                action[1]["grip"] + 100.0 * tf.cast(action[0][0], tf.float32),
                state[:, 0] < 0,
            )

    graph = toys.build([toys.level(partial(PDQNAgent, batch_size=4))], partial(Paid, actions=MIXED))
    graph.heatup(8)
    assert set(np.ceil(toys.stored(graph).reward)) == {296, 396}


@pytest.mark.parametrize("agent", ["dqn", "td3"])
def test_an_agent_that_cannot_mix_names_those_that_can(agent):
    with pytest.raises(UsageError, match="Use PDQNAgent or PPOAgent"):
        toys.build([toys.level(agent)], Dial)


def test_saved_episodes_keep_each_part_and_are_read_back_as_they_were_played(tmp_path):
    level, path = toys.level(partial(PDQNAgent, batch_size=4)), tmp_path / "episodes.npz"
    env = partial(toys.Noise, spaces.Box(0, 1, (2,)), MIXED)
    graph, recording = toys.build([level], env), Recording(True)
    evaluate_export(export_policy(graph.policy, tmp_path), graph.env_params, 1, 0, recording)
    with path.open("wb") as file:
        recording.write(file)

    def read():
        episodes = read_dataset(DatasetParameters(path), graph.env_params)
        return fitted(episodes, graph.collector.env).actions

    arrays = dict(np.load(path))
    assert set(arrays["actions/0/0"]) <= {3, 4}
    np.testing.assert_array_equal(read(), recording.episode(0)[0])
    np.savez(path, **arrays | {"actions/0/0": np.full(5, 5)})
    with pytest.raises(UsageError, match="'actions/0/0'"):
        read()
    del arrays["actions/1/arm"]
    np.savez(path, **arrays)
    with pytest.raises(UsageError, match="lacks 'actions/1/arm'"):
        read()
