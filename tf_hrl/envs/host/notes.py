"""What the user should be told about the way that an environment is put together."""

from tf_hrl.envs.host.simulators import Description


def for_training(about: Description) -> list[str]:
    """The notes for the start of a run."""
    of_observations, of_rewards = about.normalizers
    notes = [
        f"{name} keeps statistics of its own in each copy. Evaluation starts them afresh, and "
        "neither checkpoints nor the export have them. Use the filter ObservationNormalization "
        "instead."
        for name in of_observations
    ]
    notes += [
        f"{name} keeps statistics of its own in each copy, which checkpoints do not have, and "
        "returns are reported on its changing scale. Use the filter RewardRescale instead, as "
        "ObservationNormalization serves for observations."
        for name in of_rewards
    ]
    return notes + [
        f"The copies of the environment all hold the same object in their attribute {name!r}. If "
        "that is a simulator, they disturb each other: make it inside the environment."
        for name in about.shared_simulators
    ]


def for_export(about: Description) -> list[str]:
    """The notes that go with the export."""
    return [
        f"The policy was trained behind {name}, whose statistics are not part of the export, so a "
        "new instance of it normalises differently. The filter ObservationNormalization would "
        "be exported."
        for name in about.normalizers[0]
    ]
