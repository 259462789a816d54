"""A simulated study with known answers."""
