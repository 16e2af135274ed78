"""XLA tuning, and every private TensorFlow call that training makes. Each has a fallback."""
