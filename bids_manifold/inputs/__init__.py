"""A tree in, a list of runs out; a run in, an array out."""
