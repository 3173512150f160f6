"""The fused plan: an accelerator beside the user's graph, which gives the same bits."""
