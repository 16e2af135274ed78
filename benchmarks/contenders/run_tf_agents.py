"""tf-agents, with its driver and its update in one graph, and the update compiled by XLA."""

import os

from stopwatch import Stopwatch, settings

os.environ |= {"TF_USE_LEGACY_KERAS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
case = settings()

import gymnasium  # noqa: E402
import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

tf.config.set_visible_devices([], "GPU")
tf.config.threading.set_intra_op_parallelism_threads(case["threads"])
tf.config.threading.set_inter_op_parallelism_threads(1)

import tf_keras  # noqa: E402
from tf_agents import agents, networks, specs, trajectories  # noqa: E402
from tf_agents.agents.ddpg import actor_network, critic_network  # noqa: E402
from tf_agents.drivers.dynamic_step_driver import DynamicStepDriver  # noqa: E402
from tf_agents.environments import BatchedPyEnvironment, PyEnvironment, TFPyEnvironment  # noqa: E402
from tf_agents.replay_buffers.tf_uniform_replay_buffer import TFUniformReplayBuffer  # noqa: E402

Adam = tf_keras.optimizers.legacy.Adam  # its fused kernel is quicker than the newer class


class Gymnasium(PyEnvironment):
    """tf-agents' own wrapper is for the old gym."""

    def __init__(self, seed: int) -> None:
        super().__init__(handle_auto_reset=True)
        self._env = gymnasium.make(case["env"])
        self._env.reset(seed=seed)

    def observation_spec(self):
        return specs.ArraySpec(self._env.observation_space.shape, np.float32)

    def action_spec(self):
        space = self._env.action_space
        if isinstance(space, gymnasium.spaces.Discrete):
            return specs.BoundedArraySpec((), np.int64, 0, space.n - 1)
        return specs.BoundedArraySpec(space.shape, np.float32, space.low, space.high)

    def _reset(self):
        return self._time_step(trajectories.StepType.FIRST, self._env.reset()[0], 0, 1)

    def _step(self, action):
        observation, reward, terminated, truncated, _ = self._env.step(action)
        kind = trajectories.StepType.LAST if terminated or truncated else trajectories.StepType.MID
        return self._time_step(kind, observation, reward, not terminated)

    @staticmethod
    def _time_step(kind, observation, reward, discount):
        return trajectories.TimeStep(kind, *map(np.float32, (reward, discount, observation)))


def make_agent(env):
    """The preset's agent."""
    seen, action, sizes = env.observation_spec(), env.action_spec(), case["hidden_sizes"]
    if case["algorithm"] == "TD3":
        return agents.Td3Agent(
            env.time_step_spec(),
            action,
            actor_network.ActorNetwork(seen, action, sizes),
            critic_network.CriticNetwork((seen, action), joint_fc_layer_params=sizes),
            Adam(3e-4),
            Adam(1e-3),
            target_update_tau=0.005,
            target_update_period=2,
            actor_update_period=2,
            gamma=0.99,
        )
    if case["algorithm"] == "DQN":
        return agents.DqnAgent(
            env.time_step_spec(),
            action,
            networks.q_network.QNetwork(seen, action, fc_layer_params=sizes),
            Adam(2.5e-4),
            target_update_period=case["target_update_period"],
            gamma=0.99,
        )
    layers = {"fc_layer_params": sizes, "activation_fn": tf.tanh}
    return agents.PPOAgent(
        env.time_step_spec(),
        action,
        Adam(3e-4),
        networks.actor_distribution_network.ActorDistributionNetwork(seen, action, **layers),
        networks.value_network.ValueNetwork(seen, **layers),
        importance_ratio_clipping=0.2,
        use_gae=True,
        num_epochs=1,
        normalize_rewards=False,
        normalize_observations=False,
        kl_cutoff_factor=0.0,
        initial_adaptive_kl_beta=0.0,
        gradient_clipping=0.5,
        compute_value_and_advantage_in_train=False,
        update_normalizers_in_train=False,
    )


def make_driver(env, agent, replay, batched_steps: int):
    steps = batched_steps * case["num_envs"]
    return DynamicStepDriver(env, agent.collect_policy, [replay.add_batch], num_steps=steps)


def off_policy(env, agent, train):
    """A function that takes a few rounds of steps and updates, and the real steps that it takes."""
    rows, updates = case["num_envs"], case["updates_per_step"] * case["num_envs"]
    replay = TFUniformReplayBuffer(agent.collect_data_spec, rows, case["memory_size"] // rows)
    period, rounds = max(round(1 / updates), 1), max(16 // rows, 1)
    driver = make_driver(env, agent, replay, period)

    @tf.function
    def run(learns):
        for _ in tf.range(rounds):
            driver.run()
            for _ in tf.range(learns * max(round(updates), 1)):
                train(replay.get_next(case["batch_size"], num_steps=2)[0])

    steps = rounds * period * rows
    for _ in range(case["heatup_steps"] // steps):
        run(tf.constant(0))
    return lambda: run(tf.constant(1)), steps


def on_policy(env, agent, train):
    """The same for PPO, in minibatches as its `PPOLearner` makes them."""
    rows, length, size = case["num_envs"], case["rollout_steps"], case["batch_size"]
    replay = TFUniformReplayBuffer(agent.collect_data_spec, rows, length)
    driver = make_driver(env, agent, replay, length)

    @tf.function
    def run():
        driver.run()
        rollout = tf.nest.map_structure(
            lambda x, spec: tf.ensure_shape(x, [rows, length, *spec.shape]),
            replay.gather_all(),
            agent.collect_data_spec,
        )
        samples = tf.nest.map_structure(
            lambda x: tf.reshape(x, [rows * length, 1, *x.shape[2:]]),
            agent.preprocess_sequence(rollout),
        )
        for _ in tf.range(case["epochs"]):
            for chosen in tf.reshape(tf.random.shuffle(tf.range(rows * length)), [-1, size]):
                train(tf.nest.map_structure(lambda x, at=chosen: tf.gather(x, at), samples))

    return run, rows * length


if __name__ == "__main__":
    copies = [Gymnasium(seed) for seed in range(case["num_envs"])]
    env = TFPyEnvironment(BatchedPyEnvironment(copies, multithreading=False))
    env.reset()
    agent = make_agent(env)
    agent.initialize()
    train = tf.function(lambda batch: agent.train(batch).loss, jit_compile=case.get("xla", True))
    run, steps = (on_policy if case["algorithm"] == "PPO" else off_policy)(env, agent, train)
    stopwatch = Stopwatch()
    for taken in range(0, case["max_steps"], steps):
        run()
        stopwatch.tick(taken)
