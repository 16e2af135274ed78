"""Scripted episodes of FetchPickAndPlace, as demonstrations."""

from pathlib import Path

import gymnasium
import numpy as np

ENV = "gymnasium_robotics:FetchPickAndPlace-v4"


def scripted(observation: dict, closed_for: int) -> np.ndarray:
    """Goes above the object, goes down, closes and carries."""
    hand, block = observation["observation"][:3], observation["achieved_goal"]
    way, grip = block - hand, 1.0
    if closed_for > 2:
        way, grip = observation["desired_goal"] - block, -1.0
    elif closed_for or np.linalg.norm(way) < 0.01:
        grip = -1.0
    elif np.linalg.norm(way[:2]) > 0.01:
        way = way + np.array([0, 0, 0.05])
    return np.clip([*10 * way, grip], -1, 1)


def demonstrate(path: Path, episodes: int, random_share: float = 0.0) -> None:
    rows = []
    with gymnasium.make(ENV) as env:
        env.action_space.seed(0)
        for episode in range(episodes):
            (seen, _), closed_for, is_over = env.reset(seed=10**6 + episode), 0, False
            while not is_over:
                is_random = episode < random_share * episodes
                action = env.action_space.sample() if is_random else scripted(seen, closed_for)
                closed_for += action[3] < 0
                after, reward, _, is_over, _ = env.step(action)
                row = {"actions": action, "rewards": reward, "timeouts": is_over}
                row |= {f"observations/{key}": x for key, x in seen.items()}
                rows.append(row | {f"next_observations/{key}": x for key, x in after.items()})
                seen = after
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = {key: np.array([row[key] for row in rows]) for key in rows[0]}
    np.savez(path, terminals=np.zeros(len(rows), bool), **arrays)
