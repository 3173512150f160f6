"""The commands, by group. Importing this package fills the tables of commands and subcommands."""

import pkgutil
from importlib import import_module

for _group in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_group.name}")
