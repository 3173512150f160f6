tree
tbreak Softmax in attn
continue
# The mask's -inf is meant, and the Softmax absorbs it.
print $in0[0, 0]
print $out[0, 0]
# Each head looks only backwards.
heatmap $out
assert $out[0, :, 0, 1:].max() == 0
# What if the second head were silent?
set $out[0, 1] = 0
continue
diff y
assert (y[..., 2:] == x[..., 2:]).all()
# Without the edit it speaks again.
undo
assert (y[..., 2:] != x[..., 2:]).any()
