"""The preset that chooses another."""

from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

import tf_hrl
from tests import toys
from tests.commands import command
from tests.hierarchy.test_relay import Magnet
from tf_hrl.api.auto import Choice, choice_for
from tf_hrl.api.values import apply_arguments, base_config
from tf_hrl.core.errors import UsageError


class Lottery(toys.Noise):
    def __init__(self, observations, actions, unit=1e-9):
        super().__init__(observations, actions)
        self.unit = unit

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, self.unit * self.np_random.uniform(), False, False, {}


class Effort(toys.Noise):
    def __init__(self, for_lasting):
        super().__init__(BOX, BOX)
        self.for_lasting = for_lasting

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, self.for_lasting - 0.1 * float(action @ action), False, False, {}


class Trap(toys.Noise):
    def __init__(self, reward):
        super().__init__(BOX, FEW)
        self.reward = reward

    def step(self, action):
        observation, *_ = super().step(action)
        return observation, self.reward, True, False, {}


BOX, FEW = spaces.Box(-1, 1, (2,)), spaces.Discrete(3)
DATASET = {"DatasetParameters.path": "any.npz"}


def chosen(env, settings):
    settings = {"EnvironmentParameters.max_frames": 3} | settings
    return " ".join(choice_for(apply_arguments(base_config("auto"), env, 0, settings)).presets)


@pytest.mark.parametrize(
    ("env", "settings", "name"),
    [
        (partial(Lottery, BOX, BOX), {"SACAgent.tau": 0.1}, "sac"),
        (partial(Lottery, BOX, FEW), {}, "ppo dqn recurrent_dqn"),
        (partial(Lottery, BOX, FEW), {"DQNAgent.double": False}, "dqn recurrent_dqn"),
        (partial(Lottery, FEW, FEW), {}, "recurrent_dqn dqn"),
        (partial(Lottery, FEW, FEW, 0), {}, "explore dqn"),
        (partial(Lottery, BOX, FEW, 0), {}, "explore ppo"),
        (partial(Lottery, BOX, spaces.Tuple([FEW, BOX]), 0), {}, "explore pdqn"),
        (partial(Trap, -100.0), {}, "recurrent_dqn dqn"),
        (partial(Trap, 0.0), {}, "explore ppo"),
        (partial(Effort, 0), {}, "explore ppo sac"),
        (partial(Effort, 1), {}, "sac"),
        (partial(Effort, -1), {}, "sac"),
        (partial(Lottery, BOX, spaces.Tuple([FEW, BOX])), {}, "pdqn"),
        (partial(Lottery, BOX, BOX, 0), {}, "explore ppo sac"),
        (partial(Lottery, BOX, BOX, 0), DATASET, "qc"),
        (partial(Lottery, BOX, FEW), DATASET, "dqn"),
        (Magnet, {"EnvironmentParameters.max_frames": 30}, "relay"),
        ("tf_hrl/BlockMaze-v0", {"EnvironmentParameters.max_frames": None}, "planner_relay"),
        (partial(Magnet, is_own=True), {}, "planner"),
        (Magnet, {"Skills.skills": [np.zeros(3).tolist()]}, "options"),
        (Magnet, {"Subtasks.events": ["is_success"]}, "subtasks"),
    ],
)
def test_the_choice_follows_from_what_the_task_is_like(env, settings, name):
    assert chosen(env, settings) == name


def showing(name, kept, unit):
    space = spaces.Box(-np.inf, np.inf, (len(kept),))
    return TransformObservation(gymnasium.make(name), lambda x: np.float32(unit * x[kept]), space)


@pytest.mark.parametrize(
    ("name", "kept", "unit", "preset"),
    [
        ("CartPole-v1", [0, 1, 2, 3], 1.0, "ppo dqn recurrent_dqn"),
        ("CartPole-v1", [2, 0], 1e-6, "recurrent_ppo"),
        ("Pendulum-v1", [0, 1, 2], 1e3, "sac"),
        ("Pendulum-v1", [0, 1], 1.0, "recurrent_ppo"),
    ],
)
def test_a_missing_velocity_calls_for_memory_and_curved_dynamics_do_not(name, kept, unit, preset):
    env = partial(showing, name, kept, unit)
    assert chosen(env, {"EnvironmentParameters.max_frames": 100}) == preset


def noisy(name):
    env = gymnasium.make(name)
    space = spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    return TransformObservation(env, lambda x: np.float32(env.np_random.normal(x, 0.1)), space)


def test_noisy_sensors_give_ppo_a_memory_and_do_not_displace_sac():
    steps = {"EnvironmentParameters.max_frames": 100}
    assert chosen(partial(noisy, "CartPole-v1"), steps) == "recurrent_ppo dqn recurrent_dqn"
    assert chosen(partial(noisy, "Pendulum-v1"), steps) == "sac"


def test_a_past_that_says_nothing_gives_no_gain_however_many_numbers_it_has():
    env = partial(Lottery, spaces.Box(-1, 1, (20,)), FEW)
    assert chosen(env, {"EnvironmentParameters.max_frames": 20}) == "ppo dqn recurrent_dqn"


def test_it_does_not_guess_what_a_dataset_alone_is_for():
    with pytest.raises(UsageError, match="flow_bc"):
        chosen(Magnet, DATASET | {"DatasetParameters.offline": True})


def test_it_is_the_default_and_its_run_is_one_of_the_chosen_preset(tmp_path, capsys, monkeypatch):
    flags = ["--env=Pendulum-v1", f"--root_dir={tmp_path}", "--eager"]
    own = ["SACAgent.hidden_sizes = [4]", "ScheduleParameters.evaluation_steps = 0"]
    own += ["train.report = False", "EnvironmentParameters.max_frames = 2"]
    flags += [f"--gin_param={x}" for x in own]
    assert command("train", *flags, "--max_steps=2") == 0
    assert "auto takes the preset sac.\nRandom episodes differ" in capsys.readouterr().out
    with monkeypatch.context() as later:
        later.setattr("tf_hrl.api.auto.choose", lambda _: Choice(["ppo"], "Play went otherwise."))
        assert command("train", *flags, "--max_steps=4") == 0
    with closing(tf_hrl.load(tmp_path)) as model:
        assert (model.env_steps, model.graph.levels[0].agent.hidden_sizes) == (4, (4,))
    with closing(tf_hrl.Model(env="CartPole-v1")) as model:
        assert model.graph.env_params.num_envs == 8  # as in the preset ppo
