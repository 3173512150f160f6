"""The module and the user's lines that a call comes from, read off Python's stack."""

import linecache
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from types import FrameType

import torch

from ...ir.origin import NodeOrigin, Source
from .following import Follower, UserFrame, is_call

_NOT_THE_USERS = tuple(str(Path(file).parent / "_")[:-1] for file in (torch.__file__, __file__))
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class Origins:
    def __init__(self, paths: Mapping[int, str], outermost: FrameType) -> None:
        """`paths` has each module's path by its id."""
        self._paths, self._outermost = paths, outermost
        self.has_met_compiled = False  # Some function or module is inside torch.compile.

    @classmethod
    def inside(cls, module: torch.nn.Module | None, outermost: FrameType) -> "Origins":
        named = module.named_modules() if module is not None else ()
        return cls({id(inner): path for path, inner in named}, outermost)

    def of(
        self, frames: Iterable[tuple[FrameType, int]], follower: Follower | None = None
    ) -> NodeOrigin:
        """`frames` come innermost first, each with its line."""
        inner = []
        for frame, line in frames:
            if frame is self._outermost:
                break
            inner.append((frame, line))
        module, stack, calls = "", [], []
        for frame, line in reversed(inner):
            code = frame.f_code
            if code is _MODULE_CALL:
                module = self._paths.get(id(frame.f_locals["self"]), module)
            elif not code.co_filename.startswith(_NOT_THE_USERS):
                stack.append(_source(code.co_filename, line))
                if is_call(code):
                    calls.append(UserFrame(frame, stack[-1], module))
            elif code.co_name == "compile_wrapper":
                self.has_met_compiled = True
        return NodeOrigin(module, tuple(stack), line_run=follower and follower.arrive(calls))


def forget_sources() -> None:
    """The user may have changed a file since the last recording."""
    linecache.checkcache()
    _source.cache_clear()


@lru_cache(maxsize=4096)
def _source(file: str, line: int) -> Source:
    return Source(file.replace("\\", "/"), line, linecache.getline(file, line).strip())
