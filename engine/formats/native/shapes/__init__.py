"""The rules that infer the shapes of the nodes of graph files."""
