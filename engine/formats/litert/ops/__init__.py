"""LiteRT's ops by family, over the ONNX op functions. Importing this package registers them all."""

import pkgutil
from importlib import import_module

for _family in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_family.name}")
