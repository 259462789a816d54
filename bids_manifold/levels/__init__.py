"""The analysis levels, which join the other packages."""
