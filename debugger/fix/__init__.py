"""`fix`: restores as little of a converted model to full precision as its error allows."""
