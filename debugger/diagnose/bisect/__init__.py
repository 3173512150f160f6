"""`bisect`: finds the optimiser or the nodes that make a runtime get a model wrong."""
