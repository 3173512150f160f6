# Stop before the activation, and see what it is about to do.
break relu
continue
print $in0
print $out
# A watch stops as soon as its value is computed.
watch logits.argmax()
continue
# Step through the Softmax one instruction at a time.
disasm
stepi 3
print %2
continue
assert allclose(probs.sum(axis=1), 1)
# hidden was freed long ago, but any earlier tensor can be printed or returned to.
print hidden
goto hidden
# What if the third unit were dead?
set $out[:, 2] = 0
delete
continue
diff probs
