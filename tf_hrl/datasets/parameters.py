"""Which recorded episodes to learn from, and how."""

from dataclasses import dataclass

from tf_hrl.core.checks import check_choice, check_positive


@dataclass(frozen=True)
class DatasetParameters:
    """Recorded episodes, as demonstrations beside online training or in its place.

    Attributes:
        path: An .npz file, or a Minari dataset's folder or id. None is no dataset.
        offline: Whether to learn from the dataset alone. The schedule then counts updates.
        share: In online training, the share of each off-policy batch that is from the dataset.
        terminals: What an .npz file's `terminals` mark: 'terminations', after which nothing can
            follow, or 'boundaries', the last rows of episodes. 'auto' goes by its other keys.
    """

    path: str | None = None
    offline: bool = False
    share: float = 0.5
    terminals: str = "auto"

    def __post_init__(self) -> None:
        check_positive("DatasetParameters.share", self.share, 1.0)
        meanings = ("auto", "terminations", "boundaries")
        check_choice("DatasetParameters.terminals", self.terminals, meanings)
