"""The general presets, on a goal environment in the style of gymnasium-robotics."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from tf_hrl.config.building import Builder
from tf_hrl.config.reading import read_config
from tf_hrl.config.resolving import plan_config
from tf_hrl.graph import TaskParameters


class Reach(gymnasium.Env):
    """Declares no bounds, works in float64, and terminates at its goal."""

    observation_space = spaces.Dict(
        {
            key: spaces.Box(-np.inf, np.inf, (2,), np.float64)
            for key in ("observation", "achieved_goal", "desired_goal")
        }
    )
    action_space = spaces.Box(-1.0, 1.0, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.goal = np.zeros(2), self.np_random.uniform(5, 6, 2)
        return self.observe(), {}

    def observe(self):
        return {"observation": self.hand, "achieved_goal": self.hand, "desired_goal": self.goal}

    def step(self, action):
        self.hand = self.hand + 0.1 * action
        done = self.compute_terminated(self.hand, self.goal, {})
        return self.observe(), done - 1.0, done, False, {"is_success": done}

    def compute_terminated(self, achieved_goal, desired_goal, info):
        return np.linalg.norm(achieved_goal - desired_goal, axis=-1) < 0.05

    def compute_reward(self, achieved_goal, desired_goal, info):
        return self.compute_terminated(achieved_goal, desired_goal, info) - 1.0


@pytest.mark.parametrize("preset", ["hiro", "hac"])
def test_a_general_preset_needs_no_further_config(preset, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Reach-v0", Reach, max_episode_steps=2)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    bindings = ["EnvironmentParameters.env = 'Reach-v0'", "EnvironmentParameters.num_envs = 2"]
    plan = plan_config(read_config([preset], bindings))
    graph = Builder(plan).build(plan.root).graph_manager.create_graph(TaskParameters(eager=True))
    assert graph.estimates["level_1"]["high"] == pytest.approx([0.2] * 2, rel=0.1)
    graph.train_and_act(8)
    figures = graph.collector.figures()
    assert figures["level_0/relabel_rate"] > 0
    assert figures["level_1/loss"] > 0


def test_optional_hindsight_is_left_out_where_the_task_has_no_goal():
    plan = plan_config(read_config(["hiro"], ["EnvironmentParameters.env = 'Pendulum-v1'"]))
    graph = Builder(plan).build(plan.root).graph_manager.create_graph(TaskParameters(eager=True))
    assert [type(x).__name__ for x in graph.levels[0].relabellers] == ["OffPolicyCorrection"]
