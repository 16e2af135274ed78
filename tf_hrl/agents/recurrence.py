"""The settings of an agent that remembers."""

from dataclasses import dataclass

from tf_hrl.core.checks import check_choice, check_count
from tf_hrl.networks.cells import CELLS

_BURN_IN = 8


@dataclass(frozen=True)
class Recurrence:
    """As an agent's `recurrence`: each of its networks gets a recurrent cell after its encoder.

    Attributes:
        cell: 'gru' or 'lstm'.
        size: The cell's units.
        sequence_length: The consecutive actions through which a gradient flows. A batch is the
            agent's `batch_size` divided by this many sequences, rounded up.
        burn_in: For an off-policy agent, the actions before a sequence that only bring its stored
            state up to date (Kapturowski et al., 2019). By default 8.
    """

    cell: str = "gru"
    size: int = 64
    sequence_length: int = 16
    burn_in: int | None = None

    def __post_init__(self) -> None:
        check_choice("Recurrence.cell", self.cell, CELLS)
        for name, minimum in (("size", 1), ("sequence_length", 1), ("burn_in", 0)):
            if (value := getattr(self, name)) is not None or name != "burn_in":
                object.__setattr__(self, name, check_count(f"Recurrence.{name}", value, minimum))

    @property
    def off_policy_burn_in(self) -> int:
        """`burn_in`, or its default."""
        return _BURN_IN if self.burn_in is None else self.burn_in
