"""The directive of examples/new_directive.py, which uses public imports alone."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests import toys
from tests.hierarchy.test_planning import Rooms
from tf_hrl.agents import RandomAgent, TD3Agent

EXAMPLE = Path(__file__).parents[2] / "examples/new_directive.py"
Heading = runpy.run_path(str(EXAMPLE), run_name="headings")["Heading"]


class Plane(Rooms):
    def step(self, state, action, rng):
        return state + action, 0.0, False


@pytest.mark.slow
def test_a_worker_learns_to_follow_headings_and_the_export_reports_them(tmp_path):
    agent = partial(
        TD3Agent, hidden_sizes=[32], batch_size=32, discount=0.0, actor_learning_rate=1e-2
    )
    worker = toys.level(agent, in_action_space=Heading(), memory_size=2000)
    graph = toys.build([toys.level(RandomAgent), worker], Plane, [1, 3], eager=False, num_envs=8)
    graph.heatup(400)
    graph.train_and_act(1200)
    rewards = toys.stored(graph, 1).reward.numpy()
    assert abs(rewards[:50].mean()) < 0.3
    assert rewards[-50:].mean() > 0.6

    policy = toys.exported(graph, tmp_path)
    policy.act(dict.fromkeys(Plane().observation_space, np.zeros([1, 2], np.float32)), True)
    assert policy.directives["directive_1"].shape == (1, 2)
