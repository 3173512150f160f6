"""ggml's ops over our primitives. Importing this package fills the table `registry.OPS`.

Axes are in NumPy's order, the reverse of ggml's. An attribute that names an axis counts as ggml
does, from the last.
"""

from . import arithmetic, attention, host, layout, products, recurrent

__all__ = ["arithmetic", "attention", "host", "layout", "products", "recurrent"]
