"""The module and the user's lines that a call comes from, read off Python's stack."""

import inspect
import linecache
import sys
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

from ...ir.origin import NodeOrigin, Source
from .following import Follower, UserFrame, is_call

_NOT_THE_USERS = tuple(str(Path(file).parent / "_")[:-1] for file in (torch.__file__, __file__))
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class _Outside(NamedTuple):
    """What the frames around one tell."""

    module: str = ""
    stack: tuple[Source, ...] = ()
    calls: tuple[UserFrame, ...] = ()

    def origin(self, follower: Follower | None) -> NodeOrigin:
        return NodeOrigin(
            self.module, self.stack, line_run=follower and follower.arrive(self.calls)
        )


class Origins:
    def __init__(self, paths: Mapping[int, str], outermost: FrameType) -> None:
        """`paths` has each module's path by its id."""
        self._paths, self._outermost = paths, outermost
        self._outside: dict[FrameType, _Outside] = {}  # For the last stack, outermost first.
        self.has_met_compiled = False  # Some function or module is inside torch.compile.

    @classmethod
    def inside(cls, module: torch.nn.Module | None, outermost: FrameType) -> "Origins":
        named = module.named_modules() if module is not None else ()
        return cls({id(inner): path for path, inner in named}, outermost)

    def here(self, follower: Follower | None = None) -> NodeOrigin:
        """Of the caller. The frames around one that the last call had are not read again."""
        frame, fresh = sys._getframe(1), []
        while frame is not None and frame is not self._outermost and frame not in self._outside:
            fresh.append(frame)
            frame = frame.f_back
        outside = _Outside()
        if frame in self._outside:
            fresh.append(frame)
            outside = self._outside[frame]
        while self._outside and self._outside.popitem()[0] is not frame:
            pass
        for frame in reversed(fresh):
            if not frame.f_code.co_flags & inspect.CO_GENERATOR:  # That may go on elsewhere.
                self._outside[frame] = outside
            outside = self._with(outside, frame)
        return outside.origin(follower)

    def of(
        self, frames: Iterable[tuple[FrameType, int]], follower: Follower | None = None
    ) -> NodeOrigin:
        """`frames` come outermost first, each with its line, as a traceback has them."""
        outside = _Outside()
        for frame, line in frames:
            outside = _Outside() if frame is self._outermost else self._with(outside, frame, line)
        return outside.origin(follower)

    def _with(self, outside: _Outside, frame: FrameType, line: int | None = None) -> _Outside:
        code, (module, stack, calls) = frame.f_code, outside
        if code is _MODULE_CALL:
            return _Outside(self._paths.get(id(frame.f_locals["self"]), module), stack, calls)
        if code.co_filename.startswith(_NOT_THE_USERS):
            self.has_met_compiled |= code.co_name == "compile_wrapper"
            return outside
        source = _source(code.co_filename, line or frame.f_lineno)
        called = (UserFrame(frame, source, module),) if is_call(code) else ()
        return _Outside(module, (*stack, source), calls + called)

    def close(self) -> None:
        self._outside.clear()


def forget_sources() -> None:
    """The user may have changed a file since the last recording."""
    linecache.checkcache()
    _source.cache_clear()


@lru_cache(maxsize=4096)
def _source(file: str, line: int) -> Source:
    return Source(file.replace("\\", "/"), line, linecache.getline(file, line).strip())
