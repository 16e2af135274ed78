"""Episodes as GIF or MP4. No screen is needed."""

import ctypes.util
import itertools
import math
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from PIL import Image, ImageDraw

from tf_hrl.core.errors import UsageError
from tf_hrl.envs.adapter import GymnasiumAdapter
from tf_hrl.envs.making import SecondCopyError
from tf_hrl.envs.tasks import drawing
from tf_hrl.graph import Callback
from tf_hrl.report.playback import Actor, LiveActor, Playback
from tf_hrl.runs.files import replacing
from tf_hrl.runs.metrics import Line

_DEFAULT_RATE = 30
_GRID_RATE = 6  # A walk from cell to cell would be over in a blink.
_MOST_GIF_RATE = 25  # Browsers slow a GIF down if its frames come much faster.
_MOST_GIF_FRAMES = 1000  # Pillow holds them all in memory.
_PALETTE_SAMPLES = 8
_HOLD_LAST_MILLISECONDS = 1000
_KEY_HEIGHT = 24


def record_video(path: Path, playback: Playback, actor: Actor, seed: int = 0) -> None:
    """Writes one episode, in the format that the file's name ends with."""
    simulator = playback.env.internal_env.unwrapped
    rate = simulator.metadata.get("render_fps") or _DEFAULT_RATE
    if playback.layout and isinstance(simulator.action_space, Discrete):
        rate = _GRID_RATE
    write = _write_gif if path.suffix.lower() == ".gif" else _write_mp4
    write(path, _frames(playback, actor, seed), rate)


def check_drawable(playback: Playback) -> None:
    """Refuses an environment that gives no picture."""
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    env = playback.env.internal_env
    if hasattr(env.unwrapped, "mujoco_renderer"):
        _choose_headless_opengl()
    playback.env.reset(0)
    simulator = env.unwrapped
    name = type(simulator.task if isinstance(simulator, GymnasiumAdapter) else simulator).__name__
    try:
        picture: Any = env.render() if env.render_mode == "rgb_array" else None
    except Exception as error:
        raise UsageError(f"Cannot make a video: drawing {name} raised {error!r}.") from None
    if np.ndim(picture) != 3:
        raise UsageError(
            f"Cannot make a video: {name} draws no picture. A gymnasium environment needs the "
            "render mode 'rgb_array', and a TensorEnvironment a `draw` method."
        )


@contextmanager
def dumping_videos(graph: Any, folder: Path, best_line: Line | None) -> Iterator[list[Callback]]:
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
        yield [_Dumper(playback, LiveActor(graph.policy), folder, suffixes, best_line)]


@dataclass
class _Dumper(Callback):
    """Records an episode after each evaluation that beats all before it.

    It has an environment and seeds of its own, so training is the same with it as without.
    """

    playback: Playback
    actor: Actor
    folder: Path
    suffixes: list[str]
    best: Line | None

    def on_metrics(self, graph: Any, line: Line) -> None:
        score = graph.preset_validation_params.score
        if line["phase"] == "eval" and (not self.best or score(line) > score(self.best)):
            self.best = line
            for suffix in self.suffixes:
                path = self.folder / f"step_{line['env_steps']:012d}{suffix}"
                record_video(path, self.playback, self.actor)


def _frames(playback: Playback, actor: Actor, seed: int) -> Iterator[np.ndarray]:
    env: Any = playback.env.internal_env
    key = None
    for moment in playback.episode(actor, seed):
        if playback.layout or isinstance(env.unwrapped, GymnasiumAdapter):
            env.unwrapped.subgoals = list(moment.subgoals.values())
        frame = np.array(np.asarray(env.render())[..., :3], np.uint8)
        if playback.layout and key is None:
            key = _key(frame.shape[1], list(moment.subgoals))
        yield frame if key is None else np.concatenate([frame, key])


def _key(width: int, levels: list[int]) -> np.ndarray:
    """A strip that says what the marks in a picture of a maze are."""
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
