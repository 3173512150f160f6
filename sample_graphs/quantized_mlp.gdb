# Which part makes the error, as opposed to passing it on?
compare mlp --sort created
goto hidden_q
print $out
assert $out.max() == 255
# Widen the range, and compare again.
set hidden_scale = active.max() / 255
compare mlp --rtol 0.02
