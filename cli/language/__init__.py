"""The command language: which commands there are, and how their arguments are read."""
