"""Steps Python simulators on the host, from inside the compiled loop."""
