"""Copies of an environment beside those of training, even if it can exist only once."""

from tf_hrl.envs.batch import BatchedEnvironment
from tf_hrl.envs.factory import make_batch
from tf_hrl.envs.making import SecondCopyError
from tf_hrl.envs.parameters import EnvironmentParameters


def make_or_borrow(
    parameters: EnvironmentParameters,
    rows: int,
    like: BatchedEnvironment | None,
    evaluation: bool = False,
) -> tuple[BatchedEnvironment, bool]:
    """`rows` new copies, or else one, or else the first of `like`; and whether it is that."""
    try:
        return make_batch(parameters, rows, evaluation, like), False
    except SecondCopyError as error:
        if rows > 1:
            return make_or_borrow(parameters, 1, like, evaluation)
        if like is None:
            raise
        borrowed = like.borrow(evaluation)
        borrowed.notes.insert(0, f"{error} So evaluation uses the training copy, between episodes.")
        return borrowed, True
