"""RLtools' TD3 with MKL, on one gymnasium environment. It compiles C++ as it starts."""

import os
import tempfile

from stopwatch import Stopwatch, settings

case = settings()
os.environ |= {"MKL_NUM_THREADS": str(case["threads"]), "RL_TOOLS_FORCE_MKL": "1"}

import gymnasium  # noqa: E402


def make_env() -> gymnasium.Env:
    return gymnasium.wrappers.RescaleAction(gymnasium.make(case["env"]), -1, 1)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as tempfile.tempdir:  # where it keeps what it has compiled
        import rltools

        layers = {"HIDDEN_DIM": case["hidden_sizes"][0], "BATCH_SIZE": case["batch_size"]}
        state = rltools.TD3(
            make_env,
            enable_evaluation=False,
            N_WARMUP_STEPS=case["heatup_steps"],
            STEP_LIMIT=10**9,
            REPLAY_BUFFER_CAP=case["memory_size"],
            EPISODE_STEP_LIMIT=gymnasium.spec(case["env"]).max_episode_steps,
            **{f"{part}_{name}": x for part in ("ACTOR", "CRITIC") for name, x in layers.items()},
        ).State(0)
    stopwatch = Stopwatch()
    for steps in range(1, 10**9):
        state.step()
        if steps > case["heatup_steps"]:
            stopwatch.tick(steps)
