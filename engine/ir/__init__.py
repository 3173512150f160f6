"""The form that every format loads into: models, graphs, nodes and what they mean."""
