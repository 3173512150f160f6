"""`why`: follows an element or a size back to its origin, with one rule for each primitive."""
