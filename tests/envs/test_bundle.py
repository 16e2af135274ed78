import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from tf_hrl.envs.host.bundle import ArrayBundle

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, max_side=3)
TYPES = st.sampled_from(["float32", "bool", "int64", "uint8"])


@given(st.data(), st.integers(1, 3), st.lists(st.tuples(TYPES, SHAPES), max_size=5))
def test_every_array_arrives_unchanged(data, rows, kinds):
    kinds = [*kinds, ("float32", ())]  # a step always has its reward
    sent = [data.draw(arrays.arrays(dtype, (rows, *shape))) for dtype, shape in kinds]
    parcel = ArrayBundle([tf.TensorSpec(shape, dtype) for dtype, shape in kinds])
    pieces = [tf.constant(piece) for piece in parcel.pack(sent)]
    assert len(pieces) == 1 + sum("int" in dtype for dtype, _ in kinds)
    assert all(s.is_compatible_with(x[0]) for s, x in zip(parcel.piece_specs, pieces, strict=True))
    for arrived in (parcel.unpack(pieces), parcel.unpack_arrays(parcel.pack(sent))):
        for received, original in zip(arrived, sent, strict=True):
            np.testing.assert_array_equal(received, original, strict=True)
