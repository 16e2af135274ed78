"""Environments and agents whose every step can be worked out on paper, and ways to look at them."""

import itertools
from functools import partial

import gymnasium
import numpy as np
import tensorflow as tf
from gymnasium import spaces

from tf_hrl.agents import (
    Agent,
    BootstrappedDQNAgent,
    DQNAgent,
    PPOAgent,
    SACAgent,
    TD3Agent,
)
from tf_hrl.envs import TensorEnvironment
from tf_hrl.graph import (
    AgentParameters,
    BasicRLGraphManager,
    Callback,
    EnvironmentParameters,
    HRLGraphManager,
    ScheduleParameters,
    TaskParameters,
)
from tf_hrl.hierarchy import GoalSpace
from tf_hrl.memory.memory import Position
from tf_hrl.serving import load_policy
from tf_hrl.serving.export import export_policy

NEVER = 10**6
SPAN = 128  # a power of two, so that whole goals survive the scaling to [-1, 1]

_SMALL = {"hidden_sizes": (8,), "batch_size": 4}
SMALL_AGENTS = {
    "td3": partial(TD3Agent, **_SMALL),
    "sac": partial(SACAgent, **_SMALL),
    "ppo": partial(PPOAgent, **_SMALL, rollout_steps=2, epochs=1),
    "dqn": partial(DQNAgent, **_SMALL),
    "bootstrapped": partial(BootstrappedDQNAgent, **_SMALL, num_heads=3, mask_probability=0.5),
}


class Counter(TensorEnvironment):
    """Observes [t, calls of new_episode since the reset]. Each step adds 1 to t and pays t.

    Row i terminates at `lengths[i]`, which is a variable so that a compiled graph can be reused.
    """

    observation_space = spaces.Box(0.0, SPAN, (2,))
    default_input_filter = ()

    def __init__(self, lengths=(NEVER,), reward=None, actions=None):
        self.lengths = tf.Variable(lengths, dtype=tf.float32)
        self.reward, self.action_space = reward, actions or spaces.Box(-1.0, 1.0, (1,))

    def reset(self, rows, rng):
        return tf.zeros([rows, 2])

    def new_episode(self, state, rng):
        return state + np.float32([0, 1])

    def observe(self, state):
        return state

    def step(self, state, action, rng):
        state += np.float32([1, 0])
        t = state[:, 0]
        return state, self.reward or t, t >= self.lengths


class GymCounter(gymnasium.Env):
    """One row of `Counter`, in NumPy."""

    observation_space = Counter.observation_space
    default_input_filter = ()

    def __init__(self, length=NEVER, reward=None, actions=None):
        self.length, self.reward = length, reward
        self.action_space = actions or spaces.Box(-1.0, 1.0, (1,))
        self.received = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.zeros(2, np.float32)
        return self.state, {}

    def new_episode(self):
        self.state = self.state + np.float32([0, 1])
        return self.state

    def step(self, action):
        self.received.append(action)
        self.state = self.state + np.float32([1, 0])
        t = float(self.state[0])
        return self.state, self.reward or t, t >= self.length, False, {}


def counter(kind, lengths=(NEVER,), **options):
    """A factory of "tensor" or "gymnasium" counters."""
    if kind == "tensor":
        return partial(Counter, lengths, **options)
    each = itertools.cycle(lengths)
    return lambda: GymCounter(next(each), **options)


class Noise(gymnasium.Env):
    """Random observations of any space, in episodes of five steps. It insists on legal actions."""

    def __init__(self, observations, actions):
        self.observation_space, self.action_space = observations, actions
        self.received = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self._draw(self.observation_space), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.received.append(action)
        self.clock += 1
        reward = self.np_random.uniform()
        return self._draw(self.observation_space), reward, self.clock == 5, False, {}

    def _draw(self, space):
        if isinstance(space, spaces.Dict):
            return {key: self._draw(space[key]) for key in sorted(space)}
        if isinstance(space, spaces.Tuple):
            return tuple(map(self._draw, space))
        space.seed(int(self.np_random.integers(2**31)))
        return space.sample()


class Scripted(Agent):
    """Asks for t + `offset`, or without one always acts 0. Run eagerly, it keeps its batches."""

    supports = frozenset({"discount"})

    def __init__(self, spaces, offset=None, batch_size=4, rollout_steps=None):
        super().__init__(spaces, batch_size=batch_size)
        self.offset = None if offset is None else tf.Variable(float(offset))
        self.rollout_steps, self.batches = rollout_steps, []

    def act(self, observation, exploration):
        t = observation.vector[:, :1]
        return tf.zeros_like(t) if self.offset is None else (t + self.offset) / SPAN

    def learn_from_batch(self, batch, rng):
        if tf.executing_eagerly():
            self.batches.append(
                tf.nest.map_structure(lambda x: x if x is None else np.asarray(x), batch)
            )
        return {}


class Milestone(GoalSpace):
    """A value of t, which is reached once it has been passed."""

    def __init__(self, stop_at_goal=False):
        super().__init__([0], -SPAN, SPAN, reward="environment", stop_at_goal=stop_at_goal)

    def reached(self, achieved, target):
        return achieved[:, 0] >= target[:, 0]


def scripted_levels(offsets, stop_at_goal=False, **options):
    """One level for each offset, and a bottom level."""
    return [
        AgentParameters(
            partial(Scripted, offset=offset),
            in_action_space=Milestone(stop_at_goal) if index else None,
            **{"memory_size": 200, "updates_per_step": 0, "discount_by_time": False, **options},
        )
        for index, offset in enumerate([*offsets, None])
    ]


def level(agent, **options):
    """A level with a small memory. `agent` may be the name of a small built-in one."""
    return AgentParameters(SMALL_AGENTS.get(agent, agent), **{"memory_size": 200, **options})


def build(
    levels,
    env,
    limits=1,
    *,
    eager=True,
    seed=0,
    schedule=None,
    every_step=False,
    dataset=None,
    **options,
):
    """A built graph. `options` go to `EnvironmentParameters`."""
    parts = (
        EnvironmentParameters(env, **options),
        schedule or ScheduleParameters(evaluation_steps=0),
    )
    if len(levels) == 1:
        graph = BasicRLGraphManager(levels[0], *parts, dataset_params=dataset)
    else:
        graph = HRLGraphManager(
            levels, *parts, None, limits, check_goals_every_step=every_step, dataset_params=dataset
        )
    graph.create_graph(TaskParameters(seed=seed, eager=eager))
    for member in getattr(getattr(graph.collector.env, "simulators", None), "members", ()):
        getattr(member.internal_env.unwrapped, "received", []).clear()  # of the trial steps
    return graph


def simulator(graph):
    """The first training environment itself."""
    model = graph.collector.env.model
    return model if isinstance(model, TensorEnvironment) else model.internal_env.unwrapped


def stored(graph, index=0, row=0):
    """All that one level has stored from one row, in order and with its own rewards."""
    trainer = graph.collector.trainers[f"level_{index}"]
    number = tf.range(trainer.memory.sizes()[row])
    experience = trainer.memory.read(Position(tf.zeros_like(number) + row, number))
    return trainer.score(experience, experience)


def transitions(graph, index=0, row=0):
    """What a level on a counter has stored, as [t, output, reward, next t, terminal] each."""
    experience = stored(graph, index, row)
    columns = (
        experience.observation["observation"][:, 0],
        graph.levels[index].output(experience.action)[:, 0],
        experience.reward,
        experience.next_observation["observation"][:, 0],
        experience.terminal,
    )
    return [list(entry) for entry in zip(*(x.numpy().tolist() for x in columns), strict=True)]


def exported(graph, folder):
    """The graph's policy, saved and loaded again."""
    return load_policy(export_policy(graph.policy, folder))


def changed(before, after):
    """The names of the arrays that differ in any bit."""
    assert before.keys() == after.keys()
    return [name for name in before if not np.array_equal(before[name], after[name])]


class Lines(Callback, list):
    """Collects the lines of metrics."""

    def on_metrics(self, graph, line):
        self.append(line)
