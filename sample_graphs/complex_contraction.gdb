disasm
until dot_general
print $out
# Reading a diagonal gives a view.
step
memory $out
continue
assert allclose(overlaps, conj(overlaps.T))
assert allclose(norms, norm(amplitudes, axis=1))
