"""The names, contents and sidecars of the outputs."""
