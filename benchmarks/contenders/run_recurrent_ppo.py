"""Recurrent PPO on CartPole without velocities. It answers with each evaluation's mean return."""

from collections.abc import Iterator

import gymnasium
import numpy as np
from stopwatch import answer, settings

case = settings()


def make_env() -> gymnasium.Env:
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[[0, 2]], space)


def ours() -> Iterator[float]:
    import tf_hrl

    options = {"train.threads": 1, "ScheduleParameters.evaluation_steps": 0}
    model = tf_hrl.Model("recurrent_ppo", env=make_env, seed=case["seed"], settings=options)
    while True:
        model.train(case["period"], progress_bar=False)
        yield model.evaluate(case["episodes"], checkpoint="last").return_mean


def theirs() -> Iterator[float]:
    """With the settings that RL Baselines3 Zoo has tuned for this task."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    model = None  # its constructor already reads the schedules

    def left(_: float) -> float:
        return max(1 - model.num_timesteps / case["steps"], 0) if model else 1.0

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    env = VecNormalize(make_vec_env(make_env, 8, seed=case["seed"]), gamma=0.98)
    judge = VecNormalize(make_vec_env(make_env, case["episodes"], seed=1000), training=False)
    judge.obs_rms = env.obs_rms
    network = {"net_arch": {"pi": [64], "vf": [64]}, "lstm_hidden_size": 64}
    model = RecurrentPPO(
        "MlpLstmPolicy",
        env,
        learning_rate=lambda x: 1e-3 * left(x),
        clip_range=lambda x: 0.2 * left(x),
        n_steps=32,
        batch_size=256,
        n_epochs=20,
        gamma=0.98,
        gae_lambda=0.8,
        policy_kwargs=network | {"ortho_init": False, "activation_fn": torch.nn.ReLU},
        seed=case["seed"],
        device="cpu",
    )
    while True:
        model.learn(case["period"], reset_num_timesteps=False)
        yield float(evaluate_policy(model, judge, case["episodes"])[0])


if __name__ == "__main__":
    for mean in ours() if case["library"] == "tf_hrl" else theirs():
        answer(mean=mean)
