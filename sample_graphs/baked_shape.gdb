# With 16 tokens all is well. Give it 23.
set x = ones([1, 23, 4])
continue
# The run has stopped at the failed node. Where do the two sizes come from?
why $in0.shape[1]
why $in1[1]
# Try the cure before exporting again.
set $in1[1] = -1
continue
assert y.shape == (1, 2, 23, 2)
