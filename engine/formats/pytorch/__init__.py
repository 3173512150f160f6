"""PyTorch models: exported programs, and recorded runs of a module.

Importing this package does not import torch, so a file is told apart before that cost is paid.
"""

from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from ...errors import LoadError, OpError
from ...host.threads import thread_count
from ...ir.graph import Format, Model
from ...ir.modules import ModuleFacts
from ...values import Value
from ..python_files import call_in_file, split_entry
from .archive import Archive


class PyTorchFormat(Format):
    """A node's `parsed` is its Computation. The model's is a Program, which torch can run."""

    name, noun = "pytorch", "a PyTorch model"
    own_kernels = "pytorch"
    may_reorder = is_exported_from = True

    def load(self, path: Path) -> Model:
        file, entry = split_entry(path)
        if file.suffix.lower() != ".py":
            archive = Archive(path)
            _import_torch()
            from .exported import model_from_archive

            return model_from_archive(archive, self)
        if not entry:
            raise LoadError(
                f"name the function that returns (module, example_inputs), as in {file.name}:build"
            )
        _import_torch()
        from .eager import outline_of_built

        return outline_of_built(lambda: call_in_file(file, entry), file, entry, self)

    def as_run(
        self,
        model: Model,
        inputs: Callable[[], Mapping[str, Value]],
        seed: int,
        backward: bool,
        loss: str | None = None,
    ) -> Model:
        if not backward and not model.parsed.must_be_recorded:
            return model
        from .recording import record

        try:
            return record(model, inputs(), seed, backward, loss)
        except OpError as error:
            raise LoadError(str(error)) from None

    def module_facts(self, model: Model) -> ModuleFacts | None:
        from .module_facts import facts_of

        program = model.parsed
        if program is None or program.module is None:
            return None
        return facts_of(program.module, program.weights(), program.loads)


FORMAT = PyTorchFormat()


def model_from_object(source: object) -> Model:
    """From an ExportedProgram or a module, or from a pair of either and its example inputs."""
    torch = _import_torch()
    model: Any
    model, example = source if isinstance(source, tuple) else (source, ())
    if isinstance(model, torch.export.ExportedProgram):
        from .exported import model_from_program

        return model_from_program(model, example, FORMAT)
    from .eager import outline

    return outline(model, example, FORMAT)


def _import_torch() -> ModuleType:
    try:
        torch = import_module("torch")
    except ImportError:
        raise LoadError("a PyTorch model needs torch: pip install 'graphdbg[torch]'") from None
    if torch.__version__ < "2.13":  # It compares as a version.
        raise LoadError(
            f"torch {torch.__version__} is too old: pip install --upgrade 'graphdbg[torch]'"
        )
    if torch.get_num_threads() > thread_count():
        torch.set_num_threads(thread_count())
    return torch
