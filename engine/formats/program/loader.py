"""Opens a program and the weights beside it."""

from pathlib import Path, PureWindowsPath

from ... import primitives as primitives
from ...errors import GraphdbgError, LoadError
from ...execution import custom as custom  # Importing these fills the primitives table.
from ...ir.graph import Format, Model
from ...storage.files import read_text
from ...storage.tensor_files import read_tensors
from ...values import Value, arrays_in, freeze
from .building import build_main
from .parser import Parser


def read_model(path: Path, format: Format) -> Model:
    files = [path]

    def read_weights(name: str) -> dict[str, Value]:
        if PureWindowsPath(name).name != name or "\0" in name:
            raise LoadError("the weights must be in a file beside the program; give only its name")
        files.append(path.parent / name)
        try:
            weights = read_tensors(files[-1])
        except GraphdbgError as error:
            raise LoadError(str(error)) from None
        for array in arrays_in(list(weights.values())):
            freeze(array)
        return weights

    program = Parser(read_text(path), read_weights).program()
    main = build_main(program)
    return Model(main, format, tuple(files), description=program.description, parsed=program)
