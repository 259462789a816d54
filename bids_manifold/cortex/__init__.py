"""The geometry of the fsLR-32k cortex."""
