"""Trains Stable-Baselines3's SAC with RL Baselines3 Zoo's settings, and scores its best weights."""

import tempfile

import gymnasium
import torch
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stopwatch import answer, settings

# Zoo 2.9.2 has no SAC entry for Reacher, which gets the one that its MuJoCo tasks share.
ZOO = {"Pendulum-v1": {"learning_rate": 1e-3}, "Reacher-v5": {"learning_starts": 10_000}}

case = settings()
torch.set_num_threads(1)
torch.distributions.Distribution.set_default_validate_args(False)
model = SAC("MlpPolicy", case["env"], seed=case["seed"], device="cpu", **ZOO[case["env"]])
with tempfile.TemporaryDirectory() as folder:
    judge = make_vec_env(case["env"], 10, seed=1000)
    best = EvalCallback(
        judge, n_eval_episodes=10, eval_freq=5000, best_model_save_path=folder, verbose=0
    )
    model.learn(case["steps"], callback=best).set_parameters(f"{folder}/best_model.zip")

env, total = gymnasium.make(case["env"]), 0.0
for seed in case["episode_seeds"]:
    observation, is_over = env.reset(seed=seed)[0], False
    while not is_over:
        observation, reward, *ends, _ = env.step(model.predict(observation, deterministic=True)[0])
        total, is_over = total + float(reward), any(ends)
answer(score=total / len(case["episode_seeds"]))
