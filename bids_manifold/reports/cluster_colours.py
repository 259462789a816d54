"""A cluster has one colour in every figure."""

# These are Paul Tol's muted colours, which colour-blind readers can tell apart. They are not the groups' colours, so
# that a cluster is not taken for a group in the panel beside it.
CLUSTER_COLOURS = ("#332288", "#999933", "#cc6677", "#44aa99", "#882255", "#88ccee", "#117733", "#ddcc77", "#aa4499")
