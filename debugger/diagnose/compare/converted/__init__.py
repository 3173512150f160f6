"""`compare` for a file of converted weights and settings, such as GGUF.

Equal tensors prove little here, as a sound converter reorders some weights, and rounding blurs
all. So `origins` finds by value how each weight was made from the source's, and the graph then
runs on the source's unrounded numbers, in `stretches` between tensors that both sides have.
Where one comes out wrong, `search` tries what else a converter might have done. `inquiry` does
the same for the settings, and `faults` words the result. Start at `command`.
"""
