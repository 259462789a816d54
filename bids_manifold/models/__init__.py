"""The networks, their training, and the files in `model/`."""
