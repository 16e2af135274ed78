"""The whole of a train command: begin or resume a run, train it, and export it."""
