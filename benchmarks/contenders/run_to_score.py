"""Trains on one task, and answers with each evaluation's mean return."""

import importlib
from functools import partial
from typing import Any

from stopwatch import answer, limit_jax_threads, settings

case = settings()
# The PPO settings of RL Baselines3 Zoo 2.9.2. "falls" are those that fall linearly to 0.
ZOO: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"envs": 8, "length": 10**5, "falls": ["learning_rate", "clip_range"]}
    | {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "learning_rate": 1e-3}
    | {"gamma": 0.98, "gae_lambda": 0.8, "clip_range": 0.2},
    "Pendulum-v1": {"envs": 4, "length": 10**5, "use_sde": True, "sde_sample_freq": 4}
    | {"n_steps": 1024, "n_epochs": 10, "learning_rate": 1e-3, "gamma": 0.9},
    "Hopper-v5": {"envs": 1, "length": 10**6, "normalize": True}
    | {"n_steps": 512, "batch_size": 32, "n_epochs": 5, "learning_rate": 9.80828e-5}
    | {"gamma": 0.999, "gae_lambda": 0.99, "ent_coef": 0.00229519, "vf_coef": 0.835671}
    | {"max_grad_norm": 0.7}
    | {"policy_kwargs": {"log_std_init": -2, "ortho_init": False, "net_arch": [256, 256]}},
}


def ours() -> None:
    """The `train` command itself."""
    from tf_hrl.cli.main import main
    from tf_hrl.core import process

    process.quiet_tensorflow()
    process.import_tensorflow()
    from tf_hrl.api import training
    from tf_hrl.graph import Callback

    class Telling(Callback):
        def on_evaluation(self, model: Any, line: dict[str, Any]) -> None:
            answer(mean=line["return_mean"])

    training.train = partial(training.train, callbacks=[Telling()])
    flags = {"gin_file": case["preset"], "env": case["env"], "seed": case["seed"]}
    flags |= {"workers": case["workers"], "max_steps": 10**7, "root_dir": case["root_dir"]}
    bindings = [
        f"ScheduleParameters.steps_between_evaluation_periods = {case['period']}",
        f"EnvironmentEpisodes.num_steps = {case['episodes']}",
    ]
    named = [f"--{flag}={value}" for flag, value in flags.items()]
    main(["train", *named, *(f"--gin_param={x}" for x in bindings)])


def theirs() -> None:
    """Stable-Baselines3, or SBX, which has no state-dependent noise."""
    is_jax = case["library"] == "sbx"
    if is_jax:
        limit_jax_threads(1)
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.vec_env import VecNormalize

    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    options = dict(ZOO[case["env"]])
    env = make_vec_env(case["env"], options.pop("envs"), seed=case["seed"])
    judge = make_vec_env(case["env"], case["episodes"], seed=1000)
    if options.pop("normalize", False):
        env, judge = VecNormalize(env, gamma=options["gamma"]), VecNormalize(judge, training=False)
        judge.obs_rms = env.obs_rms
        relu = importlib.import_module("jax").nn.relu if is_jax else torch.nn.ReLU
        options["policy_kwargs"]["activation_fn"] = relu
    for name in options.pop("falls", ()):
        options[name] = partial(lambda first, left: first * left, options[name])
    if is_jax:
        options = {name: x for name, x in options.items() if "sde" not in name}
    length = options.pop("length")

    class Telling(BaseCallback):
        def _on_rollout_start(self) -> None:
            if self.model.num_timesteps >= (self.told + 1) * case["period"]:
                self.told = self.model.num_timesteps // case["period"]
                answer(mean=float(evaluate_policy(self.model, judge, case["episodes"])[0]))

        def _on_step(self) -> bool:
            return True

        told = 0

    ppo = importlib.import_module(case["library"]).PPO
    model = ppo("MlpPolicy", env, seed=case["seed"], device="cpu", **options)
    model.learn(length, callback=Telling())


if __name__ == "__main__":
    ours() if case["library"] == "tf_hrl" else theirs()
    answer(mean=None)
