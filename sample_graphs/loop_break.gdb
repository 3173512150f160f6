# A breakpoint in a body can test the iteration.
break halve if $iter == 2
continue
backtrace
locals
# Watch the guess settle, one pass at a time.
delete
watch change
continue
continue
# Back to the node that made the last change, then out of the loop.
reverse-continue
unwatch
finish
assert allclose(root * root, abs(x), rtol=1e-3)
