# One command lists where each NaN and Inf is created, and what becomes of it.
scan
# The output is all NaN. Follow its first element back.
continue
assert isnan(y).all()
why y
# Go back to the node that made the first one: 0 x -inf.
catch nan
reverse-continue
# The -inf comes from a cast. Try a penalty that float16 can hold.
goto penalty
set $in0 = -1e4
continue
assert isfinite(y).all()
