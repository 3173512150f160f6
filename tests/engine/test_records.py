import copy
from dataclasses import FrozenInstanceError, asdict, field, replace

import pytest

from graphdbg.engine.records import record


@pytest.fixture
def unused():
    @record
    class Named:
        name: str

    @record
    class Counted(Named):
        counts: tuple = field(default_factory=tuple)

    return Counted


def test_the_first_instance_is_a_whole_frozen_dataclass(unused):
    first = unused("x")
    assert asdict(first) == {"name": "x", "counts": ()}
    assert {first, unused(name="x"), copy.copy(first)} == {first}
    assert replace(first, counts=(1,)) != first
    with pytest.raises(FrozenInstanceError):
        first.name = "y"


def test_unpickling_may_make_the_first_instance(unused):
    first = unused.__new__(unused)  # As pickle does, without `__init__`.
    vars(first).update(name="x", counts=(2,))
    assert asdict(first) == {"name": "x", "counts": (2,)}
