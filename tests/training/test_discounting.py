"""Discounting by time and resets for failure, against plain loops."""

import re
from functools import partial

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import toys
from tests.envs.simulators import Cliff
from tf_hrl import cond_fn
from tf_hrl.agents import DQNAgent
from tf_hrl.core.steps import EnvironmentEpisodes
from tf_hrl.filters import RewardClipping, RewardNormalization
from tf_hrl.hierarchy import GoalSpace, HindsightGoals
from tf_hrl.training.evaluation import Evaluator
from tf_hrl.training.players import StackPlayer

LIMIT, FULL = 4, 0.5
STEP = FULL ** (1 / LIMIT)


class Manager(toys.Scripted):
    """Asks for turns of 1, 2 and 4 steps in a row, and then for 4 again and again."""

    def __init__(self, spaces, batch_size=64, **options):
        super().__init__(spaces, batch_size=batch_size, **options)
        self.discount = FULL

    def act(self, observation, exploration):
        return (2 * observation.vector[:, :1] + 1) / toys.SPAN


class Released(Manager):
    """Knows only its own `discount`."""

    def learn_from_batch(self, batch, rng):
        self.weights = self.discount * ~batch.terminal.numpy()
        return super().learn_from_batch(batch, rng)


def hierarchy(manager=Manager, env=toys.Counter, stops=True, options=(), **own):
    worker = toys.level(toys.Scripted, in_action_space=toys.Milestone(stops), updates_per_step=0)
    return toys.build([toys.level(manager, **own), worker], env, [1, LIMIT], **dict(options))


def last_batch(graph, steps, index=0):
    """By the time at which it began: each transition's reward, discount and terminal flag."""
    graph.train_and_act(steps)
    batch = graph.levels[index].agent.batches[-1]
    batch = getattr(batch, "transitions", batch)
    rows = zip(batch.reward, batch.discount, batch.terminal, strict=True)
    return dict(zip(batch.observation.vector[:, 0].astype(int).tolist(), rows, strict=True))


def by_loop(start, end, discount=STEP):
    """The counter pays t on reaching t."""
    reward = sum(discount**i * t for i, t in enumerate(range(start + 1, end + 1)))
    return pytest.approx((reward, discount ** (end - start), False), rel=1e-5)


@pytest.mark.parametrize(
    ("manager", "n_step", "ends"),
    [
        (Manager, 1, {0: 1, 1: 3, 3: 7}),
        (Manager, 2, {0: 3, 1: 7, 3: 7}),
        (partial(Manager, rollout_steps=3), 1, {0: 1, 1: 3, 3: 7}),
    ],
    ids=["one step", "two steps", "on-policy"],
)
def test_turns_that_vary_are_discounted_step_by_step(manager, n_step, ends):
    got = last_batch(hierarchy(manager, n_step=n_step), 7)
    assert got == {start: by_loop(start, end) for start, end in ends.items()}


def test_the_papers_rule_discounts_once_for_each_turn():
    got = last_batch(hierarchy(discount_by_time=False), 7)
    assert got == {0: (1, FULL, False), 1: (5, FULL, False), 3: (22, FULL, False)}


@pytest.mark.parametrize("stops", [True, False])
def test_a_steady_cost_is_worth_the_same_in_any_turn_even_one_that_is_cut_off(stops):
    graph = hierarchy(
        env=partial(toys.Counter, reward=-1.0), stops=stops, options={"max_frames": 6}
    )
    values = [reward / (1 - discount) for reward, discount, _ in last_batch(graph, 6).values()]
    wanted = -1 / (1 - STEP) if stops else -LIMIT / (1 - FULL)
    assert values == pytest.approx([wanted] * (3 if stops else 2), rel=1e-5)


def test_an_agent_that_reads_only_its_own_discount_gets_the_same_expected_targets():
    graph = hierarchy(partial(Released, batch_size=6000))
    graph.train_and_act(7)
    agent = graph.levels[0].agent
    starts = agent.batches[-1].observation.vector[:, 0]
    means = [agent.weights[starts == start].mean() for start in (0, 1, 3)]
    assert means == pytest.approx([STEP, STEP**2, FULL], abs=0.03)
    assert agent.discount == FULL


@pytest.fixture(scope="module")
def replayed():
    return hierarchy(n_step=3)


@settings(max_examples=10)
@given(lengths=st.lists(st.integers(0, LIMIT), min_size=1, max_size=5))
def test_discounts_of_any_lengths_multiply_and_old_replay_counts_as_full_turns(replayed, lengths):
    trainer, specs = replayed.collector.trainers["level_0"], replayed.collector.recorders["level_0"]
    trainer.memory.ring.count.assign([0])
    blank = tf.nest.map_structure(lambda x: tf.zeros([1, *x.shape], x.dtype), specs.experience_spec)
    for number, length in enumerate(lengths):
        seen, steps = {"observation": np.float32([[number, 0]])}, np.int64([length])
        trainer.memory.add(blank._replace(observation=seen, steps=steps), tf.constant([True]))
    batch = trainer.as_batch(trainer.draw())
    for first, discount in zip(
        np.int64(batch.observation.vector[:, 0]), batch.discount, strict=True
    ):
        steps = sum(length or LIMIT for length in lengths[first : first + 3])
        assert float(discount) == pytest.approx(STEP**steps, rel=1e-5)


def past_five(agent, state, action, transition_type, environment_steps, num_episodes):
    return state[:, 0] >= 5


@pytest.mark.parametrize(
    ("reward", "filters", "value"),
    [(-1.0, [], -8), (-3.0, [RewardClipping(-1, 1)], -4), (1.0, [], 2)],
    ids=["costs", "clipped costs", "pay"],
)
def test_a_reset_for_failure_is_worth_no_more_than_going_on(reward, filters, value):
    env, options = partial(toys.Counter, reward=reward), {"reset_env_cond_fn": past_five}
    graph = hierarchy(env=env, stops=False, options=options, input_filter=filters)
    got = last_batch(graph, 6)
    assert not got[0][2]
    assert got[4][2]
    assert got[4][0] == pytest.approx(value)
    assert graph.collector.figures()["failure_share"] == 1


def test_one_condition_may_reset_both_for_failure_and_by_the_clock():
    def falls_at(height, **every):
        condition = partial(
            cond_fn.every_n_episodes, fall_index=0, upright_range=(0, height), **every
        )
        env = partial(toys.Counter, reward=-1.0)
        return last_batch(toys.build([toys.level(Manager)], env, reset_env_cond_fn=condition), 3)[2]

    assert falls_at(1, n=9, steps_per_episode=3) == (-2, FULL, True)
    assert falls_at(1, n=1, steps_per_episode=3) == (-1, FULL, False)
    assert falls_at(9, n=1, steps_per_episode=3) == (-1, FULL, False)


class Arriving(toys.Counter):
    def info(self, state):
        return {"is_success": state[:, 0] >= 5}


def test_a_reset_at_a_success_is_no_failure():
    graph = toys.build([toys.level(Manager)], Arriving, reset_env_cond_fn=past_five)
    assert last_batch(graph, 6)[5] == (6, FULL, False)


class Strider(Manager):
    """Moves by 1.5, and so over the cliff at 3 on its second step."""

    def act(self, observation, exploration):
        return tf.fill([len(observation.vector), 1], 0.5)

    def critic_net(self, observation, action):
        return tf.zeros([len(observation.vector)])


@pytest.mark.parametrize(
    ("levels", "wanted"),
    [(1, (-1.25 - FULL * 11.75 - 11.75) / 2), (2, -1 - 10.5 - 0.5)],
    ids=["flat", "manager"],
)
def test_evaluations_return_keeps_what_the_goal_does_not_explain(levels, wanted):
    top = toys.level(Strider, relabellers=[HindsightGoals()], input_filter=[])
    worker = toys.level(Strider, in_action_space=GoalSpace(low=-9, high=9))
    graph = toys.build([top, worker][:levels], Cliff, [1, 2])
    stack, length = graph.collector.stack, EnvironmentEpisodes(1)
    line = Evaluator(StackPlayer(stack), stack.env.parameters, length, eager=True).run(0)
    assert line["levels"][0]["discounted_return"] == pytest.approx(wanted)


def test_the_compiled_loop_holds_no_seed():
    def program(seed):
        agent = partial(DQNAgent, hidden_sizes=[], batch_size=2)
        env = toys.counter("tensor", actions=spaces.Discrete(2))
        collector = toys.build([toys.level(agent)], env, seed=seed, eager=False).collector
        arguments = tf.constant(1, tf.int64), tf.constant(False), tf.zeros([3], tf.int64)
        text = collector.loop.program.experimental_get_compiler_ir(*arguments)(stage="hlo")
        return sorted(re.findall(r"constant\(.*?\)", text))

    assert program(1) == program(2)


def test_rounding_in_the_discount_is_not_normalised_into_a_reward(monkeypatch):
    monkeypatch.setitem(globals(), "FULL", 0.98)
    env, options = partial(toys.Counter, reward=-1.0), {"input_filter": [RewardNormalization()]}
    graph = hierarchy(env=env, **options)
    rows = last_batch(graph, 7).values()
    values = [reward / (1 - discount) for reward, discount, _ in rows]
    assert values == pytest.approx([values[0]] * 3, rel=1e-3)
    assert values[0] < 0
