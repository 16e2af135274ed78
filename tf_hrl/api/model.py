"""Training from Python: `Model` and `load`."""

import dataclasses
import json
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from tf_hrl.api.callbacks import ModelCallbacks
from tf_hrl.api.instances import EnvironmentInstance, as_env
from tf_hrl.api.isolation import Isolation, in_python_terms
from tf_hrl.api.progress import Progress
from tf_hrl.api.run import Run, Stored, find_stored
from tf_hrl.api.summary import summarize
from tf_hrl.api.values import apply_arguments, base_config
from tf_hrl.config.statements import Config
from tf_hrl.core.checks import check_count
from tf_hrl.core.errors import UsageError
from tf_hrl.core.layers import check_backend
from tf_hrl.core.signals import deferring_interrupt
from tf_hrl.graph import Callback, EnvironmentParameters
from tf_hrl.graph.graph_manager import GraphManager
from tf_hrl.report.video import dumping_videos
from tf_hrl.runs.checkpoints import Arrays, Checkpoints
from tf_hrl.runs.folder import RunFolder
from tf_hrl.runs.stored_config import read_stored, supplied_settings
from tf_hrl.serving.evaluation import changed_task, evaluate_graph
from tf_hrl.serving.export import export_policy
from tf_hrl.serving.live import LivePolicy
from tf_hrl.training.results import Evaluation
from tf_hrl.training.snapshot import holding_weights

_LOG = logging.getLogger("tf_hrl")


class Model:
    """An agent or a hierarchy, with its environments and all the state of its training.

    Args:
        config: A preset's name, the path of a gin file, a list of those, or a graph manager.
        env: A gymnasium id, a function or class that makes an environment, or one that is already
            made. By default the config's.
        seed: Decides every random draw. By default the config's, or 0.
        settings: Python values by the left side of a binding, such as `"TD3Agent.discount"`. They
            override the config.
        dataset: Recorded episodes to learn from: an .npz file, or a Minari dataset's folder or id.
    """

    _training: ModelCallbacks | None = None  # those of the call of `train` that is under way
    _policy: LivePolicy | None = None
    _last_folder: RunFolder | None = None
    _is_closed = False

    def __init__(
        self,
        config: str | Path | Sequence[str | Path] | GraphManager,
        env: Any = None,
        seed: int | None = None,
        settings: Mapping[str, Any] | None = None,
        dataset: str | Path | None = None,
    ) -> None:
        if dataset is not None and isinstance(settings, Mapping | None):
            settings = {**(settings or {}), "DatasetParameters.path": dataset}
        self._build(base_config(config), env, seed, settings)

    @property
    def env_steps(self) -> int:
        """The steps so far, over all environments. Heatup counts, and evaluation does not."""
        return self.graph.env_steps

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """The lines of training and evaluation metrics so far, as in `metrics.jsonl`."""
        return list(map(json.loads, self._run.history.lines))

    @property
    def graph(self) -> GraphManager:
        """The built graph manager, whose `levels` hold the agents and their networks."""
        return self._run.graph

    def train(
        self,
        steps: int | None = None,
        *,
        callbacks: Iterable[Callback] = (),
        root_dir: str | Path | None = None,
        progress_bar: bool = True,
    ) -> None:
        """Trains further. Two calls give the same model as one call with the sum of their steps.

        Ctrl-C ends it within about a second with `KeyboardInterrupt`, and the model stays usable.

        Args:
            steps: Environment steps, or offline, updates. By default what an interrupted call left,
                or else the rest of the config's schedule.
            callbacks: Instances of `Callback`.
            root_dir: A run folder to write meanwhile, with checkpoints, as the train command does.
            progress_bar: Whether to show one.
        """
        if self._training:
            raise UsageError("The model is training already. Call train again when that returns.")
        run, end = self._run, self._end_after(steps)
        hooks = ModelCallbacks(self, run.history, callbacks)
        with self._working(), ExitStack() as stack:
            folder = None if root_dir is None else RunFolder(root_dir)
            if folder and not stack.enter_context(self._claiming(folder)):
                raise UsageError(
                    f"{folder.root} holds another run. Go on with that one through tf_hrl.load, or "
                    "choose another root_dir."
                )
            run.max_steps, self._training = end, hooks
            try:
                self._train(hooks, folder, progress_bar)
            finally:
                self._training = None
                run.history.pause()

    def stop(self) -> None:
        """Makes `train` return, when called by a callback or by another thread."""
        if training := self._training:
            training.stop_wished = True

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        seed: int = 0,
        checkpoint: str | int = "last",
        env: Any = None,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> Evaluation:
        """Plays episodes that training never plays, without noise and without changing the model.

        Args:
            episodes: By default those of the config's mark, or 50.
            seed: Picks the episodes, as `--seed` of the evaluate command does.
            checkpoint: "last" for the present weights, "best" for those of the best evaluation, or
                the step of a checkpoint in the folder that the model last wrote or came from.
            env: Another environment with the same spaces.
            env_kwargs: Arguments for making the environment, over those of the config.
        """
        if episodes is None:
            episodes = self.graph.preset_validation_params.episodes
        episodes, seed = check_count("episodes", episodes), check_count("seed", seed, minimum=0)
        weights, task = self._weights(checkpoint), self._task(env, env_kwargs)
        with self._working(seed):
            return evaluate_graph(self.graph, episodes, seed, weights, task)

    def act(self, observation: Any, is_first: Any = False, action_mask: Any = None) -> Any:
        """The action of the present weights, without noise, for one observation or for a batch.

        The model keeps its goals, clocks and memory between calls, as an export does.

        Args:
            observation: As the environment gives it. In a batch every array has one more axis.
            is_first: Whether an episode starts here: one flag, or one for each row.
            action_mask: The environment's mask, if it has one outside the observation.
        """
        if self._policy is None:
            with self._working(seed=0):
                self._policy = LivePolicy(self.graph.policy)
        return self._policy.act(observation, is_first, action_mask)

    def save(self, root_dir: str | Path) -> None:
        """Writes an ordinary run folder, with the replay and an export, for `load` or any command.

        Another run that is in the folder moves into its `replaced/`, so nothing is lost.
        """
        run, folder = self._run, RunFolder(root_dir)
        with self._working(seed=0), self._claiming(folder) as is_ours:
            if not is_ours:
                _LOG.warning(
                    "%s held another run, which is now in %s.", root_dir, folder.set_aside()
                )
            recorder = run.start_writing(folder)
            recorder.save_checkpoint()
            exported = run.export(folder, recorder)
            run.finish_writing(folder, run.history.finished, exported=exported)
        self._tell(self.graph.policy.notes)
        if supplied := ", ".join(supplied_settings(run.plan.used)):
            self._tell([f"config.gin cannot hold {supplied}, so tf_hrl.load needs that again."])

    def export(
        self, policy_dir: str | Path, *, checkpoint: str | int = "last", tflite: bool = False
    ) -> Path:
        """Writes a SavedModel as the next version in `policy_dir`, and returns that version's path.

        Args:
            checkpoint: As for `evaluate`.
            tflite: Whether to write a TFLite model too.
        """
        weights = self._weights(checkpoint)
        with self._working(seed=0), holding_weights(self.graph.collector.stack, weights):
            path = export_policy(self.graph.policy, Path(policy_dir).expanduser(), tflite)
        self._tell(self.graph.policy.notes)
        return path

    def close(self) -> None:
        """Closes the environments that the model made, and ends its use."""
        if not self._is_closed:
            self._is_closed = True
            self.graph.close()

    def __repr__(self) -> str:
        agents = " over ".join(type(level.agent or level).__name__ for level in self.graph.levels)
        head = f"<Model of {agents}, seed {self._run.settings.seed}, at step {self.env_steps:,}>"
        return "\n".join([head, *summarize(self.graph.collector)])

    def __reduce__(self) -> Any:
        raise UsageError("A Model cannot be pickled or copied. Use its save, and tf_hrl.load.")

    def _build(
        self, config: Config, env: Any, seed: Any, settings: Any, stored: Stored | None = None
    ) -> None:
        started = time.monotonic()
        check_backend()
        self._isolation = Isolation(config)
        with self._isolation.entered():
            notes = apply_arguments(config, env, seed, settings)
            self._run = run = Run(config, stored)
            with run.builder.locating_errors(), ExitStack() as on_failure:
                on_failure.callback(run.graph.close)
                run.create_graph(started, hide_gpus=False)
                run.recover_closing_lines()
                on_failure.pop_all()
        run.history.pause()
        run.notes += notes
        for key in ("exported", "fresh_evaluation"):  # They speak of one folder's policy.
            run.record.pop(key, None)
        self._told: set[str] = set()
        self._claimed: set[Path] = set()
        self._own_folders: dict[Path, Any] = {}
        if stored:
            self._remember(stored.folder)

    def _train(self, hooks: ModelCallbacks, folder: RunFolder | None, progress_bar: bool) -> None:
        run, graph = self._run, self.graph
        self._tell([*run.notes, *graph.notes])
        # Its owner may have stepped it since.
        graph.simulator_was_used |= isinstance(graph.env_params.env, EnvironmentInstance)
        run.history.reopen()
        with ExitStack() as stack:
            others: list[Callback] = []
            if folder:
                dumping = dumping_videos(graph, folder.videos, run.history.best_line)
                others += stack.enter_context(dumping)
            recorder = run.start_writing(folder, [hooks]) if folder else None
            if progress_bar:
                bar = Progress(graph.env_steps, run.planned_steps(), graph.step_name)
                others.append(stack.enter_context(closing(bar)))
            interrupts = stack.enter_context(deferring_interrupt(graph.stop))
            finished = graph.improve([recorder or run.history, *others, hooks], run.max_steps)
        if folder and recorder:
            recorder.on_stop()
            exported = {"exported": run.export(folder, recorder)} if finished else {}
            run.finish_writing(folder, finished, **exported)
        self._tell(graph.notes)
        if interrupts:
            raise KeyboardInterrupt

    def _end_after(self, steps: int | None) -> int | None:
        now, asked = self.env_steps, self._run.max_steps or 0
        if steps is None:
            return asked if asked > now else None
        # The last call ended with a whole batched step, and what that went over counts here.
        start = asked if 0 <= now - asked < self.graph.collector.total_rows else now
        return start + check_count("steps", steps)

    def _weights(self, checkpoint: str | int) -> Arrays | None:
        """None for the present ones, which are also the best until there is an evaluation."""
        if checkpoint in ("last", "best"):
            return (self._run.history.best_weights or None) if checkpoint == "best" else None
        if self._last_folder is None:
            raise UsageError(
                f'checkpoint must be "last" or "best", not {checkpoint!r}. A step needs a folder: '
                "that of load, save or train(root_dir=...)."
            )
        return Checkpoints(self._last_folder.checkpoints).weights(checkpoint)[0]

    def _task(self, env: Any, env_kwargs: Any) -> EnvironmentParameters | None:
        """The environment that `evaluate` is asked for, or None for the graph's own."""
        if not isinstance(env_kwargs, Mapping | None):
            raise UsageError(f"env_kwargs must be a dict of arguments, not {env_kwargs!r:.100}.")
        own = self.graph.env_params
        if env is None:
            return changed_task(own, None, env_kwargs) if env_kwargs else None
        env = as_env(env)
        if isinstance(own.env, EnvironmentInstance):  # which `env` may well be, or may wrap
            own = dataclasses.replace(own, single_copy=False)
            self.graph.simulator_was_used = True
        implied = env.parameters if isinstance(env, EnvironmentInstance) else {}
        return dataclasses.replace(changed_task(own, env, env_kwargs), **implied)

    @contextmanager
    def _working(self, seed: int | None = None) -> Iterator[None]:
        if self._is_closed:
            raise UsageError("The model is closed. Make a new one, or load it from its folder.")
        with self._isolation.entered(seed), self._run.builder.locating_errors():
            yield

    @contextmanager
    def _claiming(self, folder: RunFolder) -> Iterator[bool]:
        """Locks a folder. Yields whether it is free: new, or as this model read or left it."""
        if (root := folder.root.resolve()) in self._claimed:
            raise UsageError(f"train is writing {folder.root} already. Save to another folder.")
        with folder.claimed() as record:
            is_ours = not record or self._own_folders.get(root) == folder.fingerprint()
            self._claimed.add(root)
            before = folder.fingerprint()
            try:
                yield is_ours
            finally:
                self._claimed.remove(root)
                if folder.fingerprint() != before:
                    self._remember(folder)

    def _remember(self, folder: RunFolder) -> None:
        self._last_folder = RunFolder(folder.root.resolve())
        self._own_folders[self._last_folder.root] = folder.fingerprint()

    def _tell(self, notes: Iterable[str]) -> None:
        for note in notes:
            if note not in self._told:
                self._told.add(note)
                _LOG.warning(note)


def load(root_dir: str | Path, env: Any = None, settings: Mapping[str, Any] | None = None) -> Model:
    """The model of a run folder, at its last checkpoint. Training goes on from there exactly.

    Args:
        root_dir: What `Model.save` or the train command wrote. It is only read.
        env: The environment again, if `config.gin` could not hold it.
        settings: The other values that it could not hold, and any that may change on resuming.
    """
    folder = RunFolder(root_dir)
    with in_python_terms():
        config = read_stored(folder)
        stored = find_stored(folder, folder.read_record())
    if stored is None:
        raise UsageError(f"{folder.root} has no checkpoint yet. Train the run first.")
    model = Model.__new__(Model)
    model._build(config, env, None, settings, stored)
    model._tell(
        f"The checkpoint {path} is damaged, and was passed over." for path in stored.damaged
    )
    return model
