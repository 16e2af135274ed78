"""Which recorded episodes to learn from, and how."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tf_hrl.core.checks import check_choice, check_count, check_positive, check_range
from tf_hrl.core.errors import UsageError


@dataclass(frozen=True)
class DatasetParameters:
    """Recorded episodes, as demonstrations beside online training or in its place.

    Attributes:
        path: An .npz or HDF5 file, a folder of .npz files, a LeRobot dataset's folder, or a Minari
            dataset's folder or id. None is no dataset.
        offline: Whether to learn from the dataset alone. The schedule then counts updates.
        share: In online training, the share of each off-policy batch that is from the dataset. With
            None, every recorded or new step is equally likely.
        terminals: What a file's `terminals` mark: 'terminations', after which nothing can
            follow, or 'boundaries', the last rows of episodes. 'auto' goes by its other keys.
        episode_ends: Where one long table's episodes end. 'auto' checks its flags against the jumps
            in its observations, and corrects or refuses them. 'flags' takes them as they are, and
            'jumps' also ends an episode at every large jump.
        check_environment: Whether to refuse a Minari dataset that names another environment.
        pretraining_updates: In online training, how many further updates each off-policy level
            takes when heatup ends.
        imitation_weight: In online training, how strongly TD3 and SAC imitate the recorded actions,
            relative to the mean size of Q. It halves with every 10,000 updates.
        episodes: How many episodes to read, from the first on, or a list of their numbers from 0.
            None is all.
        observation_keys: The entries of the recorded observations to read. If the environment has
            other names, they are taken in this order, and joined if it has one array. None is all.
    """

    path: str | None = None
    offline: bool = False
    share: float | None = 0.5
    terminals: str = "auto"
    pretraining_updates: int = 2000
    imitation_weight: float = 1.0
    episode_ends: str = "auto"
    check_environment: bool = True
    episodes: int | Sequence[int] | None = None
    observation_keys: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.share is not None:
            check_positive("DatasetParameters.share", self.share, 1.0)
        elif self.imitation_weight:
            raise UsageError(
                "Imitation needs a fixed DatasetParameters.share. Give one, or set "
                "DatasetParameters.imitation_weight to 0."
            )
        count = check_count("DatasetParameters.pretraining_updates", self.pretraining_updates, 0)
        object.__setattr__(self, "pretraining_updates", count)
        check_range("DatasetParameters.imitation_weight", self.imitation_weight, 0.0, 1e6)
        meanings = ("auto", "terminations", "boundaries")
        check_choice("DatasetParameters.terminals", self.terminals, meanings)
        check_choice(
            "DatasetParameters.episode_ends", self.episode_ends, ("auto", "flags", "jumps")
        )
        if isinstance(self.episodes, Sequence) and self.episodes:
            for number in self.episodes:
                check_count("Each of DatasetParameters.episodes", number, 0)
        elif self.episodes is not None:
            check_count("DatasetParameters.episodes, unless it lists some,", self.episodes)

    def picked(self, count: int) -> np.ndarray:
        """The numbers of the episodes to read, among `count`."""
        if not isinstance(self.episodes, Sequence):
            return np.arange(min(int(self.episodes or count), count))
        if max(self.episodes) >= count:
            raise UsageError(
                f"DatasetParameters.episodes has the number {max(self.episodes)}, but the dataset "
                f"has {count:,} episodes. Count them from 0."
            )
        return np.unique(np.array(self.episodes, np.int64))
