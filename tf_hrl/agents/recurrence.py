"""Moved to `encoders`."""

from tf_hrl.agents.encoders import Recurrence as Recurrence
