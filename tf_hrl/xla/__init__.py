"""XLA tuning, and every private call to TensorFlow or Keras."""
