"""Compares the CPU time of stepping the ant tasks with that of bare `mj_step`.

Both sides simulate the same states and torques on the same model and number of threads, in turns
of one batched step, so that other load on the machine affects them alike. The exit status is 1 if
batched stepping takes over 10% more CPU time than `mj_step`.
"""

import argparse
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import mujoco
import numpy as np
import records

from tf_hrl.envs.tasks.ant import FRAME_SKIP, AntEnv, AntFall, AntMaze, AntPush

MARK = 1.10


def step_bare(model: mujoco.MjModel, data: mujoco.MjData, steps: list[tuple]) -> float:
    """Simulates each (qpos, qvel, torques). Returns the CPU seconds inside `mj_step` alone."""
    seconds = 0.0
    for data.qpos, data.qvel, data.ctrl in steps:
        start = time.thread_time()
        mujoco.mj_step(model, data, nstep=FRAME_SKIP)
        seconds += time.thread_time() - start
    return seconds


def measure(task: type[AntEnv], num_envs: int, threads: int, rounds: int) -> np.ndarray:
    """Seconds per environment step: [bare CPU, batched CPU, batched wall clock]."""
    envs = [task(num_threads=threads) for _ in range(num_envs)]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
    batch, rows, model = task.batch_stepper(envs), np.arange(num_envs), envs[0].model
    datas = [mujoco.MjData(model) for _ in range(threads)]
    seconds = np.zeros(3)
    with ThreadPoolExecutor(threads) as pool:
        run = pool.map if threads > 1 else map
        for actions in np.random.default_rng(0).uniform(-30, 30, (rounds, num_envs, model.nu)):
            steps = [(e.data.qpos, e.data.qvel, a) for e, a in zip(envs, actions, strict=True)]
            shares = [steps[thread::threads] for thread in range(threads)]
            seconds[0] += sum(run(step_bare, [model] * threads, datas, shares))
            start, wall_start = time.process_time(), time.perf_counter()
            batch.step(rows, actions)
            seconds[1:] += time.process_time() - start, time.perf_counter() - wall_start
            if not np.array_equal(datas[(num_envs - 1) % threads].qpos, envs[-1].data.qpos):
                raise RuntimeError("The two sides did not simulate the same thing.")
    return seconds / (rounds * num_envs)


def main() -> int:
    """Records one figure for each task and number of threads."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num_envs", type=int, default=16)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=200, help="batched steps to time")
    args = parser.parse_args()

    ratios = []
    for task in (AntMaze, AntPush, AntFall):
        for threads in args.threads:
            bare, batched, wall = measure(task, args.num_envs, threads, args.rounds)
            ratios.append(batched / bare)
            what = f"Ant {task.__name__[3:]}, {threads} thread{'s' * (threads > 1)}"
            figure = f"{1 / wall:,.0f} steps/s, {ratios[-1]:.2f}× `mj_step`"
            records.measured("ant_stepping", what, figure)
    return int(max(ratios) > MARK)


if __name__ == "__main__":
    sys.exit(main())
