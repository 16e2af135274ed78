"""The compiled loop: explore, record, learn and evaluate."""
