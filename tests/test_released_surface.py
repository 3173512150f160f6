"""A program that follows the docs of a release keeps working."""

import inspect

import pytest

from graphdbg.debugger import Session
from support import surface
from support.command_line import batch, graphdbg


@pytest.mark.parametrize("kind", surface.FACTS)
def test_nothing_that_was_released_is_gone(kind):
    released = set(surface.released()[kind])
    assert len(released) > 50
    assert sorted(released - surface.FACTS[kind]()) == []


def test_a_released_method_has_gained_no_required_argument():
    released = set(surface.released()["python_names"])
    session = Session("mlp")
    for name, method in inspect.getmembers(session, inspect.ismethod):
        for position, parameter in enumerate(inspect.signature(method).parameters.values()):
            if f"Session.{name}" in released and parameter.default is parameter.empty:
                assert f"Session.{name} {position} {parameter.name}" in released


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("scan mlp", 0),
        ("scan planted_nan", 1),
        ("scan nowhere.onnx", 2),
        ("compare mlp onnxruntime", 0),
        ("compare quantized_mlp mlp", 1),
        ("compare mlp", 2),
        ("profile mlp --runs 1", 0),
        ("profile baked_shape --runs 1 --dim tokens=3", 1),
        ("profile mlp --by colour", 2),
        ("replay nowhere.jsonl", 2),
    ],
)
def test_the_exit_codes_of_subcommands(arguments, code):
    assert graphdbg(*arguments.split()).code == code


def test_the_exit_codes_of_a_batch():
    assert batch("mlp", "continue").code == 0
    assert batch("mlp", "assert 1 == 2").code == 1
    assert batch("baked_shape", "continue", options=["--dim", "tokens=3"]).code == 1
    assert batch("mlp", "nonsense").code == 2
