"""How what an older format stored is read today. It all happens in memory: no file is rewritten."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import Column, Columns, SavedArrays, columns_of, lay_out, width_of

Variables = Mapping[str, Any]
Settings = Mapping[str, Mapping[str, Any]]


class Migration(NamedTuple):
    """The way from one format to the next."""

    settings: Settings
    """For each parameter class, the values of its newer fields that keep the old behaviour."""
    arrays: Callable[[SavedArrays, Variables], tuple[SavedArrays, list[str]]]
    """New arrays for the variables that are to take them, and notes for the user."""


class OlderArrays(SavedArrays):
    """Arrays in an older format. They are migrated once the variables that take them are known."""

    def __init__(self, arrays: Any, columns: Mapping[str, Columns], version: int) -> None:
        super().__init__(arrays, columns)
        self.version = version

    def migrated(self, variables: Variables) -> tuple[SavedArrays, list[str]]:
        arrays: SavedArrays = self
        notes = []
        for migration in _since(self.version):
            arrays, more = migration.arrays(arrays, variables)
            notes += more
        return arrays, notes


def old_settings(version: int) -> Settings:
    """By class and field, the values under which today's code trains as that format's code did."""
    settings: dict[str, dict[str, Any]] = {}
    for migration in _since(version):
        for name, values in migration.settings.items():
            settings[name] = {**values, **settings.get(name, {})}
    return settings


def _since(version: int) -> list[Migration]:
    return [migration for start, migration in sorted(MIGRATIONS.items()) if start >= version]


# What follows describes format 1. It is frozen, whatever becomes of the tuples that it lists.

_FORMAT_1_SETTINGS: Settings = {
    "train": {"confirm_best": False, "average_gradients": True},
    "EnvironmentParameters": {"reading_version": 1},
    "AgentParameters": {
        "reading_version": 1,
        "share_goal_statistics": False,
        "absorbing_terminals": False,
    },
}
_FIELD_ORDERS = {
    r"training/states/parts": """
        target clock acting running carry history/output history/real_steps history/finished_runs
    """,
    r"training/orders/parts": """
        command/action command/end_episode command/reset_env keep_if_going keep_if_done
    """,
    r"training/counts/parts": """
        kept_steps episodes unscheduled_steps episode_length episode_return
    """,
    r"training/explorers/\w+/held/parts": "episode annotations testing",
    r"training/recorders/\w+/in_flight/parts": """
        observation action achieved achieved_below reward starts_run
        segment/observation segment/achieved segment/action
    """,
    r"training/trainers/\w+/memory/ring/items": """
        observation action reward next_observation terminal starts_run target achieved
        next_achieved annotations
        below/achieved below/next_achieved below/reached below/length below/missed_test
        below/segment/observation below/segment/achieved below/segment/action
    """,
}
# Format 1 saved these for certain. It may have passed over any other variable of a level.
_ALWAYS_SAVED = re.compile(
    r"""training/.*
    | (level_\d+/)? (
        agent/(actor|critics|network|prior)/(weights|target_weights|optimizer/(mean|square|steps))
        | agent/(log_temperature|temperature_optimizer/(mean|square|steps))
        | (input/(early|late)/[^/]+|input/rewards|output/filters)/\d+/\d+
    )""",
    re.VERBOSE,
)
_SEGMENT = "below/segment/observation/"


def to_format_2(saved: SavedArrays, variables: Variables) -> tuple[SavedArrays, list[str]]:
    """Names the columns of packed arrays, repacks segments' frames, and adds what went unsaved.

    Format 1 recorded no shapes of fields. They follow from the config, so `variables` has them.
    """
    # Of names that differ only in leading underscores, the last one's value was saved.
    saved_as = {re.sub(r"(^|(?<=/))_+|'+$", "", name): name for name in variables}
    new = SavedArrays({saved_as.get(name, name): array for name, array in saved.items()})
    for name, variable in variables.items():
        if name in new and (columns := columns_of(variable)):
            _name_columns(new, name, columns, variables)
    unsaved = [
        name for name in variables if name not in new and not _ALWAYS_SAVED.fullmatch(_own(name))
    ]
    new |= {name: variables[name].numpy() for name in unsaved}
    names = ", ".join(dict.fromkeys(map(_own, unsaved)))
    note = f"Format 1 did not save these variables, so they keep their initial values: {names}."
    return new, [note] if unsaved else []


def _name_columns(arrays: SavedArrays, name: str, today: Columns, variables: Variables) -> None:
    orders = (x for pattern, x in _FIELD_ORDERS.items() if re.fullmatch(pattern, _own(name)))
    if (order := next(orders, None)) is None:  # a network, whose weights never change places
        if np.shape(arrays[name]) == (width_of(today),):
            arrays.columns[name] = today
        return
    images = _segment_images(name, today, variables)
    columns = _in_order([*today, *images.values()], order.split())
    if np.shape(arrays[name])[1:] != (width_of(columns),):
        raise UsageError(
            f"The saved {name!r} has shape {np.shape(arrays[name])}, but its fields "
            f"({', '.join(column.name for column in columns)}) take {width_of(columns)} columns."
        )
    arrays.columns[name] = columns
    if images:
        _move_frames_out(arrays, name, images, variables)


def _in_order(columns: Columns, fields: list[str]) -> Columns:
    """The columns that belong to these fields, laid out in the fields' order."""
    places = {}
    for column in columns:
        level, path = re.findall(r"^(?:(\d+)/)?(.*)", column.name)[0]  # `states` has each level's
        for rank, field in enumerate(fields):
            if f"{path}/".startswith(f"{field}/"):
                places[column] = (int(level or 0), rank, path if "observation" in field else "")
    return lay_out(column[:3] for column in sorted(places, key=places.__getitem__))


def _segment_images(ring: str, today: Columns, variables: Variables) -> dict[str, Column]:
    """For each ring of a segment's frames, the column of float stacks that held them."""
    memory, images = ring.removesuffix("ring/items"), {}
    for name, variable in variables.items():
        if match := re.fullmatch(re.escape(memory) + r"segments/(.+)/frames/items", name):
            steps = next(x.shape[0] for x in today if x.name == "below/segment/action")
            count, height, width, channels = variable.packed_columns[0].shape
            shape = (steps, height, width, (count - steps + 1) * channels)
            images[name] = Column(_SEGMENT + match[1], shape, "uint8", 0)
    return images


def _move_frames_out(
    arrays: SavedArrays, ring: str, images: Mapping[str, Column], variables: Variables
) -> None:
    items, columns = arrays[ring], {column.name: column for column in arrays.columns[ring]}
    for name, image in images.items():
        arrays.columns[name] = variables[name].packed_columns
        frames = np.empty((len(items), *arrays.columns[name][0].shape), np.uint8)
        stacks = items[:, columns.pop(image.name).span].reshape(len(items), *image.shape)
        *older, newest = np.split(stacks, stacks.shape[-1] // frames.shape[-1], axis=-1)
        for index, frame in enumerate(older):
            frames[:, index] = frame[:, 0]
        frames[:, len(older) :] = newest
        arrays[name] = frames.reshape(len(items), -1)
        arrays[_count_of(name)] = arrays[_count_of(ring)]
    arrays[ring] = np.concatenate([items[:, column.span] for column in columns.values()], axis=1)
    arrays.columns[ring] = lay_out(column[:3] for column in columns.values())


def _count_of(items: str) -> str:
    return items.removesuffix("items") + "count"


def _own(name: str) -> str:
    """The name within one process's state."""
    return re.sub(r"^worker_\d+/", "", name)


MIGRATIONS = {1: Migration(_FORMAT_1_SETTINGS, to_format_2)}
