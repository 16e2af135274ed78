"""A level that plans on a graph of the goals below it."""
