"""Rejax on gymnax, where the environment is compiled together with the agent."""

from stopwatch import Stopwatch, limit_jax_threads, settings

case = settings()
limit_jax_threads(case["threads"])

import jax  # noqa: E402
import rejax  # noqa: E402
from rejax.buffers import ReplayBuffer  # noqa: E402

STEPS_PER_CALL = 4096  # enough to hide the cost of a call


def sample_with_replacement(buffer: ReplayBuffer, count: int, key: jax.Array) -> tuple:
    """As the other libraries do. Rejax's own sampler ranks the whole buffer for every batch."""
    rows = jax.random.randint(key, (count,), 0, buffer.num_entries)
    return jax.tree.map(lambda column: column[rows], buffer.data)


def options() -> dict:
    """The preset's settings under Rejax's names. Its layers are always 64 and 64."""
    if case["algorithm"] == "PPO":
        return {
            "agent_kwargs": {"activation": "tanh"},
            "num_steps": case["rollout_steps"],
            "num_epochs": case["epochs"],
            "num_minibatches": case["rollout_steps"] * case["num_envs"] // case["batch_size"],
        }
    replay = {
        "buffer_size": case["memory_size"],
        "fill_buffer": case["heatup_steps"],
        "batch_size": case["batch_size"],
        "num_epochs": round(case["updates_per_step"] * case["num_envs"]),
    }
    if case["algorithm"] == "DQN":
        period = round(case["target_update_period"] / case["updates_per_step"])
        targets = {"target_update_freq": period, "polyak": 0.0, "ddqn": False}
        return replay | targets | {"agent_kwargs": {"activation": "relu"}}
    return replay | {f"{name}_kwargs": {"activation": "relu"} for name in ("actor", "critic")}


if __name__ == "__main__":
    ReplayBuffer.sample = sample_with_replacement
    algorithm = getattr(rejax, case["algorithm"]).create(
        env=case["env"].removeprefix("tensor_tasks:Tensor"),
        num_envs=case["num_envs"],
        total_timesteps=STEPS_PER_CALL,
        eval_freq=STEPS_PER_CALL,
        skip_initial_evaluation=True,
        **options(),
    )
    algorithm = algorithm.replace(eval_callback=lambda *_: None)
    train = jax.jit(lambda state: algorithm.train(train_state=state)[0], donate_argnums=0)
    # A target network starts as the same arrays as its original, and each can be donated only once.
    state = jax.tree.map(jax.numpy.array, algorithm.init_state(jax.random.PRNGKey(0)))
    stopwatch = Stopwatch()
    while True:
        state = train(state)
        stopwatch.tick(int(state.global_step))
