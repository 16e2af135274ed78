"""Episodes as GIF or MP4. No screen is needed."""

import ctypes.util
import itertools
import math
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from gymnasium.spaces import Discrete
from PIL import Image, ImageDraw

from tf_hrl.core.errors import UsageError
from tf_hrl.core.tensors import Nest
from tf_hrl.envs.adapter import GymnasiumAdapter
from tf_hrl.envs.making import SecondCopyError
from tf_hrl.envs.tasks import drawing
from tf_hrl.graph import Callback
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.report.playback import Actor, Playback, playback_seed, subgoals_of
from tf_hrl.runs.files import replacing
from tf_hrl.runs.metrics import Line
from tf_hrl.serving.live import LivePolicy

_DEFAULT_RATE = 30
_GRID_RATE = 6  # A walk from cell to cell would be over in a blink.
_MOST_GIF_RATE = 25  # Browsers slow a GIF down if its frames come much faster.
_MOST_GIF_FRAMES = 1000  # Pillow holds them all in memory.
_PALETTE_SAMPLES = 8
_HOLD_LAST_MILLISECONDS = 1000
_KEY_HEIGHT = 24


_Frames = Iterator[tuple[np.ndarray, list[int]]]  # each with the levels whose subgoals it shows


def record_video(path: Path, playback: Playback, actor: Actor) -> None:
    """Plays a new episode, and writes it in the format that the file's name ends with."""
    _write(path, playback, _played(playback, actor, playback_seed(0)))


def record_scored(
    path: Path,
    playback: Playback,
    actor: Actor,
    row: dict[str, Any],
    actions: Sequence[Any],
    states: Sequence[Nest],
) -> bool:
    """Writes an episode of an evaluation, and returns whether it could be had again.

    A tensor task is drawn from its `states`. Any other takes the `actions` again, from the seed
    in the episode's `row`.
    """
    if states:
        _write(path, playback, _drawn(playback, actor, states))
        return True
    if row["seed"] is None:
        return False
    _write(path, playback, _played(playback, actor, row["seed"], actions))
    again = playback.outcome or {}
    # Evaluation sums its rewards in float32.
    is_as_paid = math.isclose(again["return"], row["return"], rel_tol=1e-3, abs_tol=1e-12)
    return is_as_paid and (again["length"], again["success"]) == (row["length"], row["success"])


def _write(path: Path, playback: Playback, frames: _Frames) -> None:
    simulator = playback.env.internal_env.unwrapped
    rate = simulator.metadata.get("render_fps") or _DEFAULT_RATE
    if playback.layout and isinstance(simulator.action_space, Discrete):
        rate = _GRID_RATE
    write = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
    write(path, _with_key(frames) if playback.layout else (x for x, _ in frames), rate)


def check_drawable(playback: Playback) -> None:
    """Refuses an environment that gives no image."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = playback.env.internal_env
    if hasattr(env.unwrapped, "mujoco_renderer"):
        _choose_headless_opengl()
    playback.env.reset(0)
    simulator = env.unwrapped
    name = type(simulator.task if isinstance(simulator, GymnasiumAdapter) else simulator).__name__
    try:
        image: Any = env.render() if env.render_mode == "rgb_array" else None
    except Exception as error:
        raise UsageError(f"Cannot make a video: drawing {name} raised {error!r}.") from None
    if np.ndim(image) != 3:
        raise UsageError(
            f"Cannot make a video: {name} draws no image. A gymnasium environment needs the "
            "render mode 'rgb_array', and a TensorEnvironment a `draw` method."
        )


@contextmanager
def filming(
    graph: GraphManager, folder: Path, best_line: Callable[[], Line | None]
) -> Iterator[list[Callback]]:
    """The callbacks that a graph's visualization parameters ask for, if any."""
    wanted = {".gif": graph.vis_params.dump_gifs, ".mp4": graph.vis_params.dump_mp4}
    suffixes = [suffix for suffix in wanted if wanted[suffix]]
    if not suffixes:
        yield []
        return
    try:
        playback = Playback.for_drawing(graph.env_params, graph.agents_params, graph.collector.env)
    except SecondCopyError as error:
        raise UsageError(
            f"{error} Videos during training need a copy of their own. Turn dump_gifs and dump_mp4 "
            "off, and record one afterwards with `tf-hrl evaluate --video`."
        ) from None
    with closing(playback):
        check_drawable(playback)
        yield [_Dumper(playback, LivePolicy(graph.policy), folder, suffixes, best_line)]


@dataclass
class _Dumper(Callback):
    """Records an episode after each evaluation that has just become the run's best.

    It has an environment and seeds of its own, so training is the same with it as without.
    """

    playback: Playback
    actor: Actor
    folder: Path
    suffixes: list[str]
    best_line: Callable[[], Line | None]

    def on_metrics(self, graph: Any, line: Line) -> None:
        best = self.best_line()
        if line["phase"] == "eval" and best and best["env_steps"] == line["env_steps"]:
            for suffix in self.suffixes:
                path = self.folder / f"step_{line['env_steps']:012d}{suffix}"
                record_video(path, self.playback, self.actor)


def _played(
    playback: Playback, actor: Actor, seed: int, actions: Sequence[Any] | None = None
) -> _Frames:
    env: Any = playback.env.internal_env
    for moment in playback.episode(actor, seed, actions):
        if playback.layout or isinstance(env.unwrapped, GymnasiumAdapter):
            env.unwrapped.subgoals = list(moment.subgoals.values())
        yield _as_rgb(env.render()), list(moment.subgoals)


def _drawn(playback: Playback, actor: Actor, states: Sequence[Nest]) -> _Frames:
    task: Any = playback.env.internal_env.unwrapped
    drawn = playback.levels_in_plane(playback.env.reset(0))
    for step, state in enumerate(states):
        if step < len(states) - 1:
            observed = task.observe(tf.nest.map_structure(lambda x: tf.constant(x[None]), state))
            actor.act(tf.nest.map_structure(lambda x: np.asarray(x)[0], observed), step == 0)
        subgoals = subgoals_of(actor, drawn)
        yield _as_rgb(task.draw(state, list(subgoals.values()))), list(subgoals)


def _as_rgb(image: Any) -> np.ndarray:
    return np.array(np.asarray(image)[..., :3], np.uint8)


def _with_key(frames: _Frames) -> Iterator[np.ndarray]:
    key = None
    for frame, levels in frames:
        key = _key(frame.shape[1], levels) if key is None else key
        yield np.concatenate([frame, key])


def _key(width: int, levels: list[int]) -> np.ndarray:
    """A strip that says what the marks in a image of a maze are."""
    names = [f"level_{level}'s goal" for level in levels] if len(levels) != 1 else ["subgoal"]
    entries = [("agent", drawing.ROBOT_COLOUR, 5), ("target", drawing.TARGET_COLOUR, 5)]
    entries += zip(names, itertools.cycle(drawing.SUBGOAL_COLOURS), itertools.repeat(2))
    strip = Image.new("RGB", (width, _KEY_HEIGHT), drawing.FLOOR_COLOUR)
    draw, x, y = ImageDraw.Draw(strip), 8.0, _KEY_HEIGHT // 2
    size = 13 if len(entries) <= 3 else 10
    for name, colour, thickness in entries:
        draw.ellipse((x, y - 5, x + 9, y + 4), outline=colour, width=thickness)
        draw.text((x + 14, y), name, drawing.WALL_COLOUR, anchor="lm", font_size=size)
        x += draw.textlength(name, font_size=size) + 14 + size
    return np.asarray(strip)


def _write_gif(path: Path, frames: Iterable[np.ndarray], rate: float) -> None:
    stride, images = math.ceil(rate / _MOST_GIF_RATE), []
    for index, frame in enumerate(frames):
        if index % stride == 0:
            images.append(Image.fromarray(frame))
        if len(images) > _MOST_GIF_FRAMES:
            stride, images = 2 * stride, images[::2]
    if index % stride:
        images.append(Image.fromarray(frame))
    # With one palette nothing flickers, and a frame stores only what has changed.
    samples = [np.asarray(x) for x in images[:: math.ceil(len(images) / _PALETTE_SAMPLES)]]
    palette = Image.fromarray(np.concatenate(samples)).quantize(method=Image.Quantize.MAXCOVERAGE)
    first, *rest = (image.quantize(palette=palette, dither=Image.Dither.NONE) for image in images)
    durations = [round(100 * stride / rate) * 10] * len(rest) + [_HOLD_LAST_MILLISECONDS]
    with replacing(path) as file:
        duration = durations if rest else durations[0]
        first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)


def _write_mp4(path: Path, frames: Iterator[np.ndarray], rate: float) -> None:
    import imageio_ffmpeg

    first = next(frames)
    height, width = first.shape[:2]
    even = [(0, height % 2), (0, width % 2), (0, 0)]  # as H.264 requires
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "video.mp4")
        size = (width + width % 2, height + height % 2)
        encoder = imageio_ffmpeg.write_frames(
            str(draft), size, fps=rate, quality=7, codec="libx264", macro_block_size=2
        )
        with closing(encoder):
            encoder.send(None)
            for frame in itertools.chain([first], frames):
                encoder.send(np.pad(frame, even, mode="edge"))
        with replacing(path) as file:
            file.write(draft.read_bytes())


def _choose_headless_opengl() -> None:
    """Gymnasium's MuJoCo tasks would try to open a window, and that ends the process."""
    if sys.platform != "linux" or any(map(os.getenv, ("MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"))):
        return
    for library in ("OSMesa", "EGL"):
        if ctypes.util.find_library(library):
            os.environ["MUJOCO_GL"] = library.lower()
            return
    raise UsageError(
        "Cannot make a video: without a screen, MuJoCo's renderer needs OSMesa or EGL. On Debian "
        "or Ubuntu, install the package libosmesa6."
    )
