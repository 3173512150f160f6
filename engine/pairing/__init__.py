"""Says which tensor of another model each tensor of ours stands for.

There is one `Pairing`, which `names` or `structure` fill from the two graphs alone. Where neither
works, `compare` fills it as both models run: by value, with `layouts`, and by `modules`.
"""
