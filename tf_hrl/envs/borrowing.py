"""Moved."""

from tf_hrl.envs.factory import make_or_borrow as make_or_borrow
