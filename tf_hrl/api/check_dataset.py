"""The report of a check command on a dataset: how it is read, and whether it fits the task."""

import dataclasses
from contextlib import closing

import numpy as np

from tf_hrl.api.check import holding_notes
from tf_hrl.api.summary import describe_range, describe_space
from tf_hrl.config.building import Builder
from tf_hrl.config.resolving import plan_config
from tf_hrl.config.statements import Config
from tf_hrl.core.resources import available_bytes, describe_bytes
from tf_hrl.core.spaces import entry_name, leaves, pick
from tf_hrl.datasets.episodes import Episodes
from tf_hrl.datasets.reading import fitted, read_dataset
from tf_hrl.envs.factory import make_batch
from tf_hrl.report.tables import plain_table


def check_dataset(config: Config) -> str:
    """Reads the config's dataset as training would, and refuses what that would refuse of it."""
    plan, available = plan_config(config), available_bytes()
    builder = Builder(plan)
    graph = builder.build(plan.root).graph_manager
    task = dataclasses.replace(graph.env_params, num_envs=1, processes=1)
    with builder.locating_errors(), holding_notes() as records:
        episodes = read_dataset(graph.dataset_params, task)
        if task.env is not None:
            with closing(make_batch(task, 1)) as env:
                fitted(episodes, env)
    arrays = _arrays(episodes)
    lengths, ended = episodes.lengths, int(episodes.terminated.sum())
    size = describe_bytes(sum(x.nbytes for x in arrays.values()))
    name = config.value("EnvironmentParameters.env")
    facts = [
        ["Episodes", f"{episodes}, of {describe_range(lengths.min(), lengths.max())} steps each"],
        ["Ends", f"{ended:,} terminated, and {len(lengths) - ended:,} were cut off"],
        ["Actions", describe_space(episodes.action_space)],
        ["Rewards", "none" if episodes.rewards is None else "recorded"],
        ["Environment", "none was given" if task.env is None else f"{name} fits"],
        ["Memory", f"{size} of arrays; {describe_bytes(available)} available"],
    ]
    rows = [
        [key, f"{x.dtype} {x.shape[1:]}", describe_range(x.min(), x.max())]
        for key, x in arrays.items()
        if x.size
    ]
    sections = [
        f"{episodes.name} is read as {episodes.layout}",
        plain_table([["Array", "Each row", "Range"], *rows]),
        plain_table(facts),
    ]
    notes = [record.getMessage() for record in records]
    notes += [f"For learning from rewards: {episodes.doubt}"] if episodes.doubt else []
    if notes:
        sections.append("Warnings\n" + "\n".join(f"  - {note}" for note in notes))
    return "\n\n".join(sections)


def _arrays(episodes: Episodes) -> dict[str, np.ndarray]:
    arrays = dict(episodes.observations)
    for leaf in leaves(episodes.action_space).values():
        arrays[entry_name(("actions", *leaf.path))] = pick(episodes.actions, leaf.path)
    return arrays | ({} if episodes.rewards is None else {"rewards": episodes.rewards})
