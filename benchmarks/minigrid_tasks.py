"""What the table `exploration` adds to MiniGrid: a test of success, and events."""

from minigrid.core.constants import OBJECT_TO_IDX, STATE_TO_IDX


def is_paid(observation, reward, terminated):
    return reward > 0


def has_key(observation):
    return observation["image"][3, 6, 0] == OBJECT_TO_IDX["key"]  # its own cell shows what it holds


def has_opened_its_door(observation):
    view = observation["image"]
    is_open = (view == [OBJECT_TO_IDX["door"], view[3, 6, 1], STATE_TO_IDX["open"]]).all(axis=2)
    return has_key(observation) and is_open.any()


EVENTS = {"key": has_key, "door": has_opened_its_door}
