# The shapes are formulas in batch. Try --dim batch=6, and --dim batch=5, which is refused.
shapes
info graph
continue
# Declared and actual shapes, side by side.
list
assert y.shape[0] == x.shape[0] // 2
