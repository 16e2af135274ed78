"""Stable-Baselines3 on PyTorch, or SBX, which is the same interface on JAX."""

import importlib

from stopwatch import Stopwatch, limit_jax_threads, settings

case = settings()
if case["library"] == "sbx":
    limit_jax_threads(case["threads"])

import numpy as np  # noqa: E402
import torch  # noqa: E402
from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.env_util import make_vec_env  # noqa: E402
from stable_baselines3.common.noise import NormalActionNoise  # noqa: E402


class Timing(BaseCallback):
    """Ticks between rounds of collecting and learning, so that a window holds whole rounds."""

    def __init__(self) -> None:
        super().__init__()
        self._stopwatch = Stopwatch()

    def _on_rollout_start(self) -> None:
        if self.model._n_updates:
            self._stopwatch.tick(self.model.num_timesteps)

    def _on_step(self) -> bool:
        return True


def options(env) -> dict:
    """The preset's settings under these libraries' names."""
    if case["algorithm"] == "PPO":
        return {"n_steps": case["rollout_steps"], "n_epochs": case["epochs"]}
    updates = case["updates_per_step"] * case["num_envs"]
    replay = {
        "buffer_size": case["memory_size"],
        "learning_starts": case["heatup_steps"],
        "train_freq": max(round(1 / updates), 1),
        "gradient_steps": max(round(updates), 1),
    }
    if case["algorithm"] == "DQN":
        period = round(case["target_update_period"] / case["updates_per_step"])
        epsilon = {"exploration_fraction": case["epsilon_steps"] / case["max_steps"]}
        return replay | epsilon | {"target_update_interval": period}
    zeros = np.zeros(env.action_space.shape)
    return replay | {"action_noise": NormalActionNoise(zeros, zeros + 0.1), "policy_delay": 2}


if __name__ == "__main__":
    torch.set_num_threads(1 if case["library"] == "sbx" else case["threads"])
    torch.distributions.Distribution.set_default_validate_args(False)
    env = make_vec_env(case["env"], case["num_envs"], seed=0)
    model = getattr(importlib.import_module(case["library"]), case["algorithm"])(
        "MlpPolicy",
        env,
        batch_size=case["batch_size"],
        policy_kwargs={"net_arch": case["hidden_sizes"]},
        seed=0,
        device="cpu",
        **options(env),
    )
    model.learn(case["max_steps"], callback=Timing())
