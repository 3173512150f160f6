"""The primitives, by kind. Importing this package fills the table `tensor.PRIMITIVES`."""

import pkgutil
from importlib import import_module

for _kind in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_kind.name}")
