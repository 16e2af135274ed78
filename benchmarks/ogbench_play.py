"""Makes OGBench's play datasets with the package's own scripted experts, and keeps them.

Each episode is one file of a folder, so it can be stopped and started again. The datasets have the
distribution of the published files, and not their rows.
"""

import argparse
from pathlib import Path

import gymnasium
import numpy as np
from records import REPOSITORY

from tf_hrl.runs.files import replacing

TASKS = ("cube-single", "puzzle-3x3", "scene")
SINGLE_TASK = "cube-single-singletask-v0"
EPISODES, STEPS = 1000, 1000
FOLDER = REPOSITORY / "runs" / "benchmarks" / "data"


def experts(env: gymnasium.Env, task: str) -> dict:
    from ogbench.manipspace.oracles.plan import button_plan, cube_plan, drawer_plan, window_plan

    options = {"env": env, "noise": 0.1, "noise_smoothing": 0.5}
    return {
        "cube": cube_plan.CubePlanOracle(**options),
        "button": button_plan.ButtonPlanOracle(gripper_always_closed="puzzle" in task, **options),
        "drawer": drawer_plan.DrawerPlanOracle(**options),
        "window": window_plan.WindowPlanOracle(**options),
    }


def play(env: gymnasium.Env, task: str, seed: int) -> dict[str, np.ndarray] | None:
    """Returns an episode, or None if a scene's cube has strayed out of sight."""
    np.random.seed(seed)  # noqa: NPY002 (the experts draw from it)
    (seen, info), known, expert = env.reset(seed=seed), experts(env, task), None
    observations, actions = [seen], []
    for _ in range(STEPS):
        if expert is None or expert.done:
            if expert:
                seen, info = env.unwrapped.set_new_target(p_stack=0.5 * (task == "scene"))
            expert = known[info["privileged/target_task"]]
            expert.reset(seen, info)
        actions.append(np.clip(expert.select_action(seen, info), -1, 1))
        seen, _, _, _, info = env.step(actions[-1])
        observations.append(seen)
        if task == "scene":
            _, y, z = info["privileged/block_0_pos"]
            if y >= 0.29 or (y <= -0.3 and not 0.06 <= z <= 0.08):  # That height is the drawer's.
                return None
    return {"observations": np.float32(observations), "actions": np.float32(actions)}


def make_dataset(task: str, folder: Path, episodes: int = EPISODES) -> None:
    options = {"mode": "data_collection", "terminate_at_goal": False}
    with gymnasium.make(f"ogbench:{task}-v0", max_episode_steps=STEPS + 1, **options) as env:
        for number in range(episodes):
            path, seed = folder / f"{number:04}.npz", number
            while not path.exists():
                if episode := play(env, task, seed):
                    with replacing(path) as file:
                        np.savez(file, **episode)
                seed += EPISODES


def make_single_task(folder: Path, episodes: int, path: Path) -> None:
    """Writes so many episodes of cube-single as one table, with its default task's rewards."""
    from ogbench.relabel_utils import relabel_dataset

    make_dataset("cube-single", folder, episodes)
    files = [dict(np.load(folder / f"{number:04}.npz")) for number in range(episodes)]
    table = {
        "observations": np.concatenate([x["observations"] for x in files]),
        "actions": np.concatenate([np.pad(x["actions"], [(0, 1), (0, 0)]) for x in files]),
        "terminals": np.tile(np.arange(STEPS + 1) == STEPS, episodes),
    }
    # Of the simulator's state, the rewards need only the cube's place, which follows the arm's 14.
    cube = table["observations"][:, 19:22] / 10 + [0.425, 0, 0]
    table["qpos"] = np.pad(cube, [(0, 0), (14, 0)])
    with gymnasium.make(f"ogbench:{SINGLE_TASK}") as env, replacing(path) as file:
        relabel_dataset(SINGLE_TASK, env, table)
        np.savez(file, **table)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("--episodes", type=int, default=EPISODES)
    args = parser.parse_args()
    make_dataset(args.task, FOLDER / f"{args.task}-play", args.episodes)
