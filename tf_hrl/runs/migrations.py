"""How what an older format stored is read today. It all happens in memory: no file is rewritten."""

import dataclasses
import logging
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from tf_hrl.config.statements import UNBOUND, Binding
from tf_hrl.core.errors import UsageError
from tf_hrl.core.manifest import Column, Columns, SavedArrays, columns_of, lay_out, width_of

Variables = Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class Migration:
    """The way from one format to the next.

    Settings are named `Class.setting`. A pattern is a regular expression for the whole name of an
    array, such as `level_0/agent/actor/weights`, or of a packed array's column, as `ARRAY:COLUMN`.

    Attributes:
        added_settings: The values that an older run gets for settings which it does not bind.
        dropped_settings: Settings that are gone, or single values as `Class.setting = value`.
        renamed_settings: Old names to new ones.
        new_arrays: Patterns of variables that start from their initial values.
        new_columns: Patterns of columns, each with the number that fills it.
        dropped: Patterns of arrays that are gone, and of columns that may be.
        renamed: Text in the names of arrays and columns, and the text that replaces it.
    """

    added_settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    dropped_settings: Collection[str] = ()
    renamed_settings: Mapping[str, str] = dataclasses.field(default_factory=dict)
    new_arrays: Collection[str] = ()
    new_columns: Mapping[str, float] = dataclasses.field(default_factory=dict)
    dropped: Collection[str] = ()
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def binding(self, old: Binding) -> Binding:
        """Renames a setting, or takes it back if it is dropped."""
        if {old.setting, f"{old.setting} = {old.value!r}"}.intersection(self.dropped_settings):
            return dataclasses.replace(old, value=UNBOUND)
        if old.setting not in self.renamed_settings:
            return old
        name, parameter = self.renamed_settings[old.setting].split(".")
        return dataclasses.replace(old, name=name, parameter=parameter)

    def arrays(self, saved: SavedArrays, variables: Variables) -> SavedArrays:
        """Drops, renames and adds arrays and columns, for the `variables` that will take them."""
        kept = [name for name in saved if not _matches(self.dropped, name)]
        arrays = SavedArrays(saved, saved.columns).renamed({x: self.new_name(x) for x in kept})
        for name, variable in variables.items():
            if name in arrays.columns:
                self._repack(arrays, name, columns_of(variable) or ())
            elif name not in arrays and _matches(self.new_arrays, name):
                arrays[name] = variable.numpy()
        return arrays

    def new_name(self, name: str) -> str:
        for old, new in self.renamed.items():
            name = name.replace(old, new)
        return name

    def older_columns(self, name: str, columns: Columns) -> Columns:
        """Returns the columns that the array `name` had before, under their older names."""
        older = []
        for column, shape, dtype, _ in columns:
            # A column of an observation is new only in some runs, none of them in format 1.
            if "observation/" in column or not _matches(self.new_columns, f"{name}:{column}"):
                for old, new in self.renamed.items():
                    column = column.replace(new, old)
                older.append((column, shape, dtype))
        return lay_out(older)

    def _repack(self, arrays: SavedArrays, name: str, wanted: Columns) -> None:
        array, old = arrays[name], arrays.columns[name]
        claimed = {x.name for x in wanted}
        kept = [
            x for x in old if x.name in claimed or not _matches(self.dropped, f"{name}:{x.name}")
        ]
        fields = [(self.new_name(x.name), x.shape, x.dtype) for x in kept]
        parts = [array[..., x.span] for x in kept]
        for column in wanted:
            pattern = _matches(self.new_columns, f"{name}:{column.name}")
            if pattern and column[:3] not in fields:
                shape = (*array.shape[:-1], column.span.stop - column.offset)
                parts.append(np.full(shape, self.new_columns[pattern], array.dtype))
                fields.append(column[:3])
        if not len(old) == len(kept) == len(parts):  # Otherwise a large replay stays on the disk.
            arrays[name] = np.concatenate(parts, axis=-1)
        arrays.columns[name] = lay_out(fields)


class OlderArrays(SavedArrays):
    """Arrays in an older format. They are migrated once the variables that take them are known."""

    def __init__(self, arrays: Any, columns: Mapping[str, Columns], version: int) -> None:
        super().__init__(arrays, columns)
        self.version = version

    def upgraded(self, variables: Variables) -> SavedArrays:
        arrays = SavedArrays(self, self.columns)
        if self.version <= 2:
            arrays = _with_named_skills(arrays, variables)
        if self.version == 1:
            arrays = _from_format_1(arrays, variables)
        for migration in since(self.version):
            arrays = migration.arrays(arrays, variables)
        return arrays


def since(version: int) -> list[Migration]:
    """Returns the migrations that lead from a format to today's, in order."""
    return [migration for start, migration in sorted(MIGRATIONS.items()) if start >= version]


def old_settings(version: int) -> dict[str, Any]:
    """Returns the settings that a run of this format gets. The oldest migration's value wins."""
    return {k: v for each in reversed(since(version)) for k, v in each.added_settings.items()}


def _matches(patterns: Iterable[str], name: str) -> str | None:
    """Finds the pattern that fits. A level that is loaded alone has names without `level_N/`."""
    names = (_own(name), f"level_0/{name}")
    return next((x for x in patterns if any(re.fullmatch(x, each) for each in names)), None)


def _own(name: str) -> str:
    """The name within one process's state."""
    return re.sub(r"^worker_\d+/", "", name)


def _with_named_skills(saved: SavedArrays, variables: Variables) -> SavedArrays:
    """Names the variables of each level that is a skill, which formats 1 and 2 numbered."""
    names, counts = {name: name for name in saved}, Counter[str]()
    for name in variables:
        found = re.fullmatch(r"((?:.*?/)?skills/\d+/)(\D.*)", name)
        if found and not _matches(MIGRATIONS[2].new_arrays, found[2]):
            if (numbered := f"{found[1]}{counts[found[1]]}") in names:
                names[numbered] = name
            counts[found[1]] += 1
    return saved.renamed(names)


# What follows describes format 1. It is frozen, whatever becomes of the tuples that it lists.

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


def _from_format_1(saved: SavedArrays, today: Variables) -> SavedArrays:
    """Names the columns of packed arrays, repacks segments' frames, and adds what went unsaved.

    Format 1 recorded no shapes of fields. They follow from the config, so the variables have them.
    """
    later = MIGRATIONS[2]
    old_names = {later.new_name(name): name for name in saved}
    variables = {old_names.get(x, x): today[x] for x in today if not _matches(later.new_arrays, x)}
    # Of names that differ only in leading underscores, the last one's value was saved.
    saved_as = {re.sub(r"(^|(?<=/))_+|'+$", "", name): name for name in variables}
    new = SavedArrays({saved_as.get(name, name): array for name, array in saved.items()})
    for name, variable in variables.items():
        if name in new and (columns := columns_of(variable)):
            _name_columns(new, name, later.older_columns(later.new_name(name), columns), variables)
    unsaved = [
        name for name in variables if name not in new and not _ALWAYS_SAVED.fullmatch(_own(name))
    ]
    new |= {name: variables[name].numpy() for name in unsaved}
    if names := ", ".join(dict.fromkeys(map(_own, unsaved))):
        logging.getLogger(__name__).warning(
            f"Format 1 did not save these variables, so they keep their initial values: {names}."
        )
    return new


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


MIGRATIONS = {
    1: Migration(
        added_settings={
            "train.reading_version": 1,
            "ObservationNormalization.min_std": 0.02,
        },
    ),
    2: Migration(
        added_settings={"train.reading_version": 2},
        dropped_settings=[
            "train.average_gradients",
            "train.confirm_best",
            "TaskParameters.average_every = None",
            "AgentParameters.absorbing_terminals",
        ],
        renamed_settings={"train.behaviour_version": "train.reading_version"},
        new_arrays=[
            r"training/(failures|pools|team_counts)/.*",
            r"training/recorders/\w+/in_flight/parts/(steps|other_reward)",
            r"training/counts/parts/succeeded",
            r".*goals/(endings|task_reward)/.*",
            r".*input/rewards/\d+/2",
            r".*input/late/.+/\d+/3",
        ],
        new_columns={
            r"training/.*/(memory/ring/items|in_flight/parts):(steps|failed)": 0,
            r"training/.*:(succeeded|other_reward|goal_terms/.*)": 0,
            r"training/.*:(next_)?observation/action_mask": 1,
        },
        dropped=[r"training/(pools|team_counts)/.*", r"training/.*:.*terms/info"],
        renamed={},
    ),
}
