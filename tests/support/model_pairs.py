"""Opens small models, given as ONNX text, to compare and to cut reproducers from."""

from graphdbg.debugger import Session
from support.models import parse, save

TIGHT = {"rtol": 1e-5, "atol": 1e-5}


def model_file(folder, text, name="model.onnx", opset=21):
    return save(parse(text, opset, local=1), folder, name)


def open_text(folder, text, inputs=(), **options):
    return Session(model_file(folder, text), inputs, **options)


def compare_texts(folder, ours, theirs, inputs=(), **options):
    other = model_file(folder, theirs, "reference.onnx")
    return open_text(folder, ours, inputs).compare(other, **options)


def compare_variants(folder, template, wrong, right, inputs=(), **options):
    """The two models differ in what stands for `???`."""
    ours, theirs = (template.replace("???", each) for each in (wrong, right))
    return compare_texts(folder, ours, theirs, inputs, **options)


def row_of(result, tensor):
    (row,) = (row for row in result.rows if row.tensor == tensor)
    return row
