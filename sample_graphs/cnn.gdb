# Every shape is known before anything runs.
shapes
until pool
# One channel is all zeros after the ReLU.
print features.max(axis=(0, 2, 3))
heatmap features
assert features[:, 2].max() == 0
# The convolution's output was alive; the normalisation pushed it below zero.
print edges[0, 2]
hist normed --bins 8
goto normed
print $in3
# With a sound mean the channel comes back.
set $in3[2] = 0
continue
assert features[:, 2].max() > 0
diff logits
stats
