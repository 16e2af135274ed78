"""Records run folders with a release: `python record.py [NAME ...]`.

Put a checkout of the release and this folder on PYTHONPATH. A run in format N goes to
NAME_format_N, and one in format 1, which 071b02d wrote, to NAME. Never record a released format
again with later code.

For each run, `expected.npz` and `expected.json` hold its export's answers to fixed observations
and its evaluation.
"""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tf_hrl.core.spaces import leaves
from tf_hrl.runs.checkpoints import Checkpoints
from tf_hrl.runs.folder import FORMAT_VERSION
from tf_hrl.serving import load_policy

HERE = Path(__file__).resolve().parent
SMALL = """
train.report = False
AgentParameters.memory_size = 40
ScheduleParameters.heatup_steps = 20
ScheduleParameters.steps_between_evaluation_periods = 1000
ScheduleParameters.evaluation_steps = @EnvironmentEpisodes()
EnvironmentEpisodes.num_steps = 1
VisualizationParameters.tensorboard = False
"""
TWO_LEVELS = """
train.graph_manager = @HRLGraphManager()
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/AgentParameters()]
HRLGraphManager.consecutive_steps_to_run_each_level = 3
EnvironmentParameters.num_envs = 2
EnvironmentParameters.max_frames = 7
"""
FLAT = "train.graph_manager = @BasicRLGraphManager()\n"
TD3 = "TD3Agent.hidden_sizes = [4]\nTD3Agent.batch_size = 16\n"
PPO = """
PPOAgent.hidden_sizes = [4]
PPOAgent.learning_rate = 0.01
PPOAgent.epochs = 1
PPOAgent.rollout_steps = 3
"""
HAC = f"""{SMALL}{TD3}
HRLGraphManager.consecutive_steps_to_run_each_level = [1, 3]
EnvironmentParameters.num_envs = 2
EnvironmentParameters.max_frames = 7
SubgoalTesting.share = 0.7
"""
HIRO = f"""{SMALL}{TWO_LEVELS}{TD3}
import kept_tasks
EnvironmentParameters.env = @kept_dot
AgentParameters.agent = @TD3Agent
AgentParameters.input_filter = [@FrameStack()]
level_0/AgentParameters.memory_size = 16
level_0/AgentParameters.relabellers = [@OffPolicyCorrection()]
level_1/AgentParameters.in_action_space = @GoalSpace()
level_1/AgentParameters.updates_per_step = 0.25
FrameStack.frames = 3
GoalSpace.relative = True
"""
HDQN = f"""{SMALL}{TWO_LEVELS}
EnvironmentParameters.env = 'tf_hrl/DecisionProcess-v0'
level_0/AgentParameters.agent = @DQNAgent
level_1/AgentParameters.agent = @BootstrappedDQNAgent
level_1/AgentParameters.in_action_space = @GoalList()
level_1/AgentParameters.end_run_cond_fn = @every_n_steps
every_n_steps.n = 2
AgentParameters.updates_per_step = 0.5
GoalList.goals = [1, 2, 3, 4, 5, 6]
DQNAgent.hidden_sizes = [4]
DQNAgent.learning_rate = 0.01
BootstrappedDQNAgent.hidden_sizes = [4]
BootstrappedDQNAgent.learning_rate = 0.01
BootstrappedDQNAgent.num_heads = 3
BootstrappedDQNAgent.mask_probability = 0.5
BootstrappedDQNAgent.prior_scale = 1.0
"""
SAC = f"""{SMALL}{FLAT}
import kept_tasks
EnvironmentParameters.env = @kept_ledge
EnvironmentParameters.max_frames = 5
AgentParameters.agent = @SACAgent
AgentParameters.input_filter = [@ObservationNormalization()]
AgentParameters.relabellers = [@HindsightGoals()]
SACAgent.hidden_sizes = [4]
SACAgent.batch_size = 32
"""
BOARD = f"""{SMALL}{FLAT}{PPO}
import kept_tasks
EnvironmentParameters.env = @kept_board
AgentParameters.agent = @PPOAgent
"""
ON_THE_MAZE = f"""{SMALL}{TWO_LEVELS}
EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'
load_level.root_dir = 'hac'
load_level.level = 'level_1'
"""
SKILLS = f"""{ON_THE_MAZE}
level_0/AgentParameters.agent = @DQNAgent
level_1/AgentParameters.in_action_space = @Skills()
DQNAgent.hidden_sizes = [4]
DQNAgent.learning_rate = 0.01
Skills.skills = [@steer_point, @LevelSkill()]
steer_point.bearing = 90
LevelSkill.parameters = @load_level()
LevelSkill.directive = [1, 1]
"""
LOADED = f"""{ON_THE_MAZE}{PPO}
HRLGraphManager.agents_params = [@level_0/AgentParameters(), @level_1/load_level()]
AgentParameters.agent = @PPOAgent
PPOAgent.rollout_steps = 2
load_level.frozen = False
"""
OWN_FUNCTION = """
import kept_tasks
train.graph_manager = @kept_graph_manager()
train.report = False
"""
WORKERS = f"""{SMALL}{FLAT}{TD3}
train.workers = 2
EnvironmentParameters.env = 'Pendulum-v1'
EnvironmentParameters.max_frames = 5
AgentParameters.agent = @TD3Agent
AgentParameters.input_filter = [@ObservationNormalization()]
"""
SHORT = """
EnvironmentParameters.num_envs = 2
EnvironmentParameters.max_frames = 9
level_0/AgentParameters.memory_size = 40
"""
PLANNER = f"""{SMALL}{TD3}{SHORT}
HRLGraphManager.consecutive_steps_to_run_each_level = [1, 3]
Planner.max_nodes = 16
"""
RECURRENT = f"""{SMALL}
EnvironmentParameters.num_envs = 2
AgentParameters.updates_per_step = 0.5
AgentParameters.memory_size = 200
DQNAgent.hidden_sizes = [4]
DQNAgent.batch_size = 16
Recurrence.size = 4
Recurrence.sequence_length = 4
Recurrence.burn_in = 2
"""
EXPLORE = f"""{SMALL}{PPO}
ScheduleParameters.heatup_steps = 0
EnvironmentParameters.num_envs = 2
EnvironmentParameters.max_frames = 9
PPOAgent.rollout_steps = 4
PPOAgent.batch_size = 8
Recurrence.size = 4
Recurrence.sequence_length = 4
"""
LEARNED = f"""{SMALL}{TD3}
HRLGraphManager.consecutive_steps_to_run_each_level = [1, 3]
EnvironmentParameters.num_envs = 2
EnvironmentParameters.max_frames = 9
level_1/AgentParameters.updates_per_step = 0.5
LearnedGoalSpace.hidden_sizes = [4]
LearnedGoalSpace.batch_size = 8
LearnedGoalSpace.updates_per_step = 0.5
"""
OFFLINE = """
train.report = False
DatasetParameters.path = 'episodes.npz'
EnvironmentParameters.env = 'tf_hrl/PointMaze-v0'
EnvironmentParameters.max_frames = 9
HIQLAgent.hidden_sizes = [4]
HIQLAgent.batch_size = 8
SampledGoals.subgoal_steps = 3
EnvironmentEpisodes.num_steps = 1
VisualizationParameters.tensorboard = False
"""
# The preset, the bindings, the steps that are kept, and the steps after resuming.
RUNS = {
    "hac": ("hac", HAC, 88, 96),
    "hiro_stacked_frames": (None, HIRO, 88, 96),
    "hdqn": (None, HDQN, 60, 68),
    "sac_hindsight": (None, SAC, 51, 54),
    "ppo_skip_board": (None, BOARD, 34, 41),
    "skills": (None, SKILLS, 60, 68),
    "loaded_level": (None, LOADED, 60, 72),
    "own_function": (None, OWN_FUNCTION, 51, 55),
    "two_workers": (None, WORKERS, 34, 38),
    "planner": ("planner", PLANNER, 88, 96),
    "recurrent_dqn": ("recurrent_dqn", RECURRENT, 60, 68),
    "learned_goals": ("hiro_learned_goals", LEARNED, 88, 96),
    "offline": ("hiql", OFFLINE, 6, 9),
    "explore": ("explore", EXPLORE, 60, 72),
    "planner_relay": ("planner_relay", PLANNER, 88, 96),
}


def command(*arguments):
    """In a new process, which workers need."""
    code = "import sys; from tf_hrl.cli.main import main; sys.exit(main())"
    line = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.check_output(line, text=True).splitlines()


def answers(root):
    """Random inputs for 8 steps of 3 rows, and what the export says to them."""
    import tensorflow as tf

    policy, arrays = load_policy(root), {}
    for name, leaf in leaves(policy.observation_space).items():
        leaf.space.seed(len(arrays))
        samples = np.array([leaf.space.sample() for _ in range(24)], leaf.dtype)
        arrays[f"inputs/{name}"] = samples.reshape(8, 3, *leaf.shape)
    arrays["inputs/is_first"] = np.arange(8)[:, None] % [8, 8, 5] == 0
    model = tf.saved_model.load(str(policy.path))
    state, steps = model.signatures["initial_state"](batch_size=tf.constant(3))["state"], []
    for step in range(8):
        inputs = {name.removeprefix("inputs/"): x[step] for name, x in arrays.items()}
        steps.append(model.signatures["serving_default"](state=state, **inputs))
        state = steps[-1].pop("state")
    return arrays | {f"outputs/{name}": np.stack([x[name] for x in steps]) for name in steps[0]}


def keep(root, kept):
    """Copies a run with its last checkpoint only, and without the scratch folder's path."""
    shutil.rmtree(kept, ignore_errors=True)
    shutil.copytree(root, kept, ignore=shutil.ignore_patterns(".lock"))
    for older in list(Checkpoints(kept / "checkpoints").paths().values())[1:]:
        older.unlink()
    config = kept / "config.gin"
    text = config.read_text()
    config.write_text(
        text.replace(f"{Path.cwd()}/episodes", "episodes").replace(str(Path.cwd()), "/runs")
    )
    for source in kept.glob("sources/*"):
        source.rename(source.with_name(hashlib.sha256(b"/runs/hac").hexdigest()[:12]))


def record(name):
    preset, bindings, steps, further = RUNS[name]
    root = Path(name)
    kept = HERE / (name if FORMAT_VERSION == 1 else f"{name}_format_{FORMAT_VERSION}")
    flags = [*(["--gin_file", preset] if preset else []), "--gin_file", f"{name}.gin"]
    Path(f"{name}.gin").write_text(bindings)
    command("train", *flags, "--root_dir", root, "--max_steps", steps, "--device", "cpu", "--eager")
    keep(root, kept / "run")
    arrays = answers(root)
    evaluation = json.loads(command("evaluate", "--root_dir", root, "--episodes", 3)[-1])
    np.savez_compressed(kept / "expected.npz", **arrays)
    expected = {"steps": steps, "further": further, "evaluation": evaluation}
    (kept / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(os.path.realpath(scratch)):
        if (HERE / "hac").exists() and "hac" not in (sys.argv[1:] or RUNS):
            shutil.copytree(HERE / "hac/run", "hac")
        shutil.copy(HERE / "episodes.npz", ".")
        for name in sys.argv[1:] or RUNS:
            record(name)
            print("Recorded", name, flush=True)
