until clip
print norm
# step enters the branch that is taken.
step
backtrace
finish
assert allclose(norm(clipped), 1)
# With a higher limit, the other branch runs.
restart
set limit = 100
break keep
continue
continue
assert clipped == gradient
