import itertools
import json
from pathlib import Path

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium.envs.classic_control import PendulumEnv
from PIL import Image, ImageSequence

from tests.commands import command, metrics, weights
from tf_hrl.core.errors import UsageError
from tf_hrl.envs.tasks.drawing import ROBOT_COLOUR, SUBGOAL_COLOURS
from tf_hrl.graph import AgentParameters, EnvironmentParameters
from tf_hrl.hierarchy import GoalSpace
from tf_hrl.report.playback import Playback
from tf_hrl.report.video import check_drawable, record_video

PENDULUM = Path(__file__).parents[1] / "data/run_format_1"
MAZE = """
train.graph_manager = @HRLGraphManager()
train.report = False
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
HRLGraphManager.consecutive_steps_to_run_each_level = [1, 2]
EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'
EnvironmentParameters.max_frames = 4
AgentParameters.agent = @TD3Agent
AgentParameters.memory_size = 100
level_1/AgentParameters.in_action_space = @GoalSpace()
TD3Agent.hidden_sizes = [4]
TD3Agent.batch_size = 2
TaskParameters.eager = True
ScheduleParameters.improve_steps = 8
ScheduleParameters.steps_between_evaluation_periods = 4
ScheduleParameters.evaluation_steps = @EnvironmentEpisodes()
EnvironmentEpisodes.num_steps = 1
VisualizationParameters.tensorboard = False
"""


class Steady:
    """Always the same action, under the same subgoal."""

    def __init__(self, action, subgoal=(8.0, 4.0)):
        self._action, self.directives = action, {"directive_1": np.array(subgoal)}

    def act(self, observation, is_first=False, info=None):
        return self._action


def maze(indices=None):
    levels = [AgentParameters(), AgentParameters(in_action_space=GoalSpace(indices))]
    return Playback.for_drawing(EnvironmentParameters("tf_hrl/PointMaze-v0", max_frames=20), levels)


def gif_frames(path):
    with Image.open(path) as image:
        return [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]


def place_of(colour, frame):
    """In the point maze's units. Its picture is 320 pixels for -6 to 14, above the key."""
    rows, columns = np.nonzero(np.abs(frame[:320].astype(int) - colour).max(axis=2) < 12)
    return (columns.mean() / 16 - 6, 14 - rows.mean() / 16) if rows.size else None


def test_a_gif_shows_the_agent_moving_and_its_subgoal(tmp_path):
    record_video(tmp_path / "a.gif", maze(), Steady([1.0, 0.0]))
    first, *_, last = gif_frames(tmp_path / "a.gif")
    assert place_of(SUBGOAL_COLOURS[0], first) == pytest.approx((8, 4), abs=0.1)
    assert place_of(ROBOT_COLOUR, first) == pytest.approx((0, 0), abs=0.5)
    assert place_of(ROBOT_COLOUR, last) == pytest.approx((4, 0), abs=0.6)


def test_a_goal_that_is_no_place_is_not_drawn():
    heading = maze(indices=[2, 3])
    assert next(heading.episode(Steady([1.0, 0.0]), seed=0)).subgoals == {}


def test_an_mp4_has_every_step_of_a_gymnasium_task(tmp_path):
    playback = Playback.for_drawing(EnvironmentParameters("Pendulum-v1", max_frames=5))
    check_drawable(playback)
    record_video(tmp_path / "a.mp4", playback, Steady(np.float32([2])))
    about, *frames = imageio_ffmpeg.read_frames(str(tmp_path / "a.mp4"))
    assert (about["size"], about["fps"], len(frames)) == ((500, 500), 30, 6)
    assert frames[0] != frames[-1]


class Lamp(gymnasium.Env):
    """It shines as brightly as its one step will pay."""

    metadata = {"render_modes": ["rgb_array"]}
    observation_space, action_space = PendulumEnv().observation_space, PendulumEnv().action_space

    def __init__(self, render_mode=None, repeats=True):
        self.render_mode, self._repeats = render_mode, repeats

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.light = int(self.np_random.integers(250)) if self._repeats else next(_COUNT) % 250
        return np.zeros(3, np.float32), {}

    def step(self, action):
        return np.zeros(3, np.float32), float(self.light), True, False, {}

    def render(self):
        return np.full((8, 8, 3), self.light, np.uint8)


_COUNT = itertools.count()
gymnasium.register("Lamp-v0", Lamp)


@pytest.mark.parametrize("repeats", [True, False])
def test_the_video_shows_the_episode_whose_row_is_printed(tmp_path, capsys, repeats):
    flags = ["--model_dir", PENDULUM, "--env", "Lamp-v0", f"--env_kwarg=repeats={repeats}"]
    flags += ["--episodes=3", "--per_episode", "--video", tmp_path / "a.gif", "--video_episode=2"]
    assert command("evaluate", *flags) == 0
    *_, said, _, _, scored, _ = capsys.readouterr().out.splitlines()
    row = json.loads(said[said.index("{") :])
    assert gif_frames(tmp_path / "a.gif")[0][0, 0, 0] == row["return"]
    assert (row == json.loads(scored)) == ("a further episode" not in said) == repeats


def test_a_task_without_a_picture_is_refused():
    with pytest.raises(UsageError, match="DeepSea draws no image"):
        check_drawable(Playback.for_drawing(EnvironmentParameters("tf_hrl/DeepSea-v0")))


def test_another_format_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        command("evaluate", "--root_dir", "run", "--video", "a.avi")
    assert ".gif or .mp4" in capsys.readouterr().err


@pytest.mark.slow
def test_videos_of_training_change_nothing_and_evaluate_makes_one_too(tmp_path, capsys):
    (tmp_path / "maze.gin").write_text(MAZE)
    plain, filmed = tmp_path / "plain", tmp_path / "filmed"
    train = ["train", "--gin_file", tmp_path / "maze.gin", "--root_dir"]
    dumps = [f"--gin_param=VisualizationParameters.dump_{x} = True" for x in ("gifs", "mp4")]
    assert command(*train, plain) == 0
    assert command(*train, filmed, *dumps) == 0
    assert (weights(filmed), metrics(filmed)) == (weights(plain), metrics(plain))
    names = sorted(path.name for path in (filmed / "videos").iterdir())
    assert names[:2] == ["step_000000000004.gif", "step_000000000004.mp4"]
    assert not {"videos", "report"} & {path.name for path in plain.iterdir()}

    video = tmp_path / "new" / "a.gif"
    flags = ["--episodes=3", "--video_episode=2", "--save_episodes", tmp_path / "played.npz"]
    assert command("evaluate", "--root_dir", plain, "--video", video, *flags) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["episodes"] == 3
    first, *_, last = gif_frames(video)
    assert place_of(SUBGOAL_COLOURS[0], first)
    scored = np.load(tmp_path / "played.npz")["next_observations/achieved_goal"][-1]
    assert place_of(ROBOT_COLOUR, last) == pytest.approx(scored, abs=0.15)
