"""torch.compile as an engine. It builds the user's module again in the child process.

Its options are torch.compile's own `backend`, `mode`, `dynamic` and `fullgraph`, and any key of
Inductor's config. A module that calls torch.compile itself runs as it is written.
"""

import ast
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import format_tb
from typing import Any, NamedTuple, Self
from unittest.mock import patch

from ..errors import GraphdbgError, OpError, did_you_mean
from ..execution.dispatch import Dispatcher
from ..formats import load_model
from ..host.child import run_as_main
from ..ir.origin import NodeOrigin, python_frames
from ..ir.traced import TracedOp
from ..values import Value
from .base import Attempt, Compiler

_KEYWORDS = ("backend", "mode", "dynamic", "fullgraph")
# Each stage before Inductor, with the backend that stops after it.
_STAGES = {"Dynamo": "eager", "AOTAutograd": "aot_eager"}
# What may cure a fault of Inductor, the least costly first.
_SWITCHES = {
    "fx_graph_cache": "False",
    "pattern_matcher": "False",
    "layout_optimization": "False",
    "inplace_buffers": "False",
    "allow_buffer_reuse": "False",
    "cpp.simdlen": "1",
    "max_fusion_size": "1",
}


class _Build(NamedTuple):
    """What the child needs to come by the run that was recorded here."""

    entry: str
    seed: int
    loss_at: int | None
    compiles_itself: bool
    has_weights: bool


class Compile(Compiler):
    name = "compile"
    format, noun = "pytorch", "a PyTorch module, as FILE.py:NAME"
    saved_files = ("parts.py", "calls.pt")

    _build = _Build("", 0, None, False, False)  # Until it is ready.
    _is_off = False  # Nothing is compiled.
    _no_grad = False
    _chosen: frozenset[TracedOp] | None = None  # The only ops that reach the backend.
    _traces = False  # It looks for Dynamo's first wrong result.
    _saving: Path | None = None  # Where the chosen ops go, with all that they were given.

    def ready_for(self, ours: Dispatcher) -> Self:
        super().ready_for(ours)
        model = ours.model
        if not (model.parsed and model.parsed.entry and model.run_for_real):
            raise GraphdbgError(f"compile needs {self.noun}, to build it again in another process")
        real: Any = model.run_for_real.func  # pyright: ignore[reportFunctionMemberAccess]
        own = bool(model.as_shipped)
        if own and (fixed := (self.options.keys() - {"backend"}) & set(_KEYWORDS)):
            raise GraphdbgError(f"the module calls torch.compile itself, so set {min(fixed)} there")
        self.child.call(_check_options, self.options)
        seed = real.seed if isinstance(real.seed, int) else 0
        learns = any(weight.requires_grad for weight in model.parsed.weights().values())
        return self._with(_build=_Build(model.parsed.entry, seed, real.loss_at, own, learns))

    def _with(self, **fields: object) -> Self:
        changed = copy(self)
        vars(changed).update(fields)
        return changed

    @property
    def title(self) -> str:
        return f"torch.compile {version('torch').partition('+')[0]}"

    def gaps(self) -> list[str]:
        gaps = ["other sizes of input, for which it compiles again"]
        return gaps + ["the gradients; add --backward"] * (self._build.loss_at is None)

    def execute(self, model_path: Path, inputs: Mapping[str, Value]) -> Attempt:
        import torch

        real = _real_run(model_path, inputs, self._build)
        real = replace(real, autograd="off") if self._no_grad else real
        ops: dict[TracedOp, None] = {}
        strangers: Sequence[TracedOp] = ()
        backend = self.options.get("backend") if self._build.compiles_itself else None
        if self._traces:
            from ._fx_departures import EagerResults

            with EagerResults() as results:
                real(inputs, 2)
            backend, strangers = results.checking, results.strangers
        settings = {key: _literal(text) for key, text in self.options.items()}
        keywords = {key: settings.pop(key) for key in _KEYWORDS if key in settings}
        # With `fallback_random`, a dropout draws the numbers that it does in eager mode.
        settings = {"fallback_random": True, **settings}
        compiling = self._compiling(settings, backend, ops)
        try:
            with nullcontext() if self._is_off else compiling:
                if not (self._is_off or self._build.compiles_itself):
                    program = real.program.compiled_by(lambda m: torch.compile(m, **keywords))
                    real = replace(real, program=program)
                first, second = (real(inputs, n, compiles=not self._is_off) for n in (1, 2))
        except OpError as error:
            return _failed(error, tuple(ops))
        return Attempt(
            first, second_outputs=second, ops=tuple(ops), suspect=next(iter(strangers), None)
        )

    @contextmanager
    def _compiling(
        self, settings: Mapping[str, Any], forced: Any, ops: dict[TracedOp, None]
    ) -> Iterator[None]:
        """Stands between Dynamo and its backend, whoever has called torch.compile."""
        import torch
        from torch._dynamo.output_graph import OutputGraph
        from torch._inductor import config

        from . import _fx_parts as fx_parts

        forced = fx_parts.saving(self._saving) if self._saving else forced
        hand_over = OutputGraph._call_user_compiler

        def intercept(output: Any, *arguments: Any) -> Any:
            usual = output.compiler_fn
            backend = torch._dynamo.lookup_backend(forced) if forced else usual

            def choosing(graph: Any, examples: list[Any]) -> Callable[..., Any]:
                found = dict.fromkeys(fx_parts.ops_of(graph.graph).values())
                ops.update(found)
                if self._chosen is None or (self._chosen.issuperset(found) and not self._saving):
                    return backend(graph, examples)
                return fx_parts.compile_only(self._chosen, graph, examples, backend)

            choosing.__name__ = getattr(usual, "__name__", "")  # For Dynamo's messages.
            with patch.object(output, "compiler_fn", choosing):
                return hand_over(output, *arguments)

        torch.compiler.reset()
        with (
            _own_caches(),
            config.patch(dict(settings)),
            patch.object(OutputGraph, "_call_user_compiler", intercept),
        ):
            yield

    def variants(self) -> Mapping[str, Self]:
        if self._build.loss_at is not None or not self._build.has_weights:
            return {"": self}
        # Inductor has other passes for a graph that needs no gradient.
        return {"": self, "under torch.no_grad()": self._with(_no_grad=True)}

    def exact_options(self) -> Mapping[str, str]:
        return {"emulate_precision_casts": "True"}

    def levels(self) -> Mapping[str, Self]:
        levels = {"eager": self._with(_is_off=True)}
        backend = self.options.get("backend", "inductor")
        for stage, stopping in _STAGES.items():
            levels[stage] = self.with_options({"backend": stopping})
            if backend == stopping:
                return levels
        is_known = backend == "inductor" and not self._build.compiles_itself
        return levels | {"Inductor" if is_known else "the backend": self}

    def without(self, optimizers: Collection[str]) -> Self:
        return self.with_options({key: _SWITCHES[key] for key in sorted(optimizers)})

    def hidden_optimizers(self, inside: str = "") -> Iterable[Sequence[str]]:
        return [] if inside or self.options.get("backend") in _STAGES.values() else [[*_SWITCHES]]

    def switches(self) -> Iterable[Self]:
        may_set = not self._build.compiles_itself and self.options.get("dynamic") != "False"
        return [self.with_options({"dynamic": "False"})] * may_set

    def confined_to(self, ops: Collection[TracedOp], saving: Path | None = None) -> Self:
        return self._with(_chosen=frozenset(ops), _saving=saving)

    def tracing(self) -> Self | None:
        return self._with(_traces=True) if self.options.get("backend") == "eager" else None

    def write_script(self, script: Path, model_path: Path, *, is_whole: bool) -> None:
        build = self._build
        compiled = (
            "function" if is_whole and build.compiles_itself else self.opening_code("function")
        )
        text = Path(__file__).with_name("_fx_script.py").read_text("utf-8")
        for old, new in {
            "MODULE = ()": f"MODULE = {(str(model_path), build.entry) * is_whole!a}",
            "BACKWARD = False": f"BACKWARD = {build.loss_at is not None}",
            "NO_GRAD = False": f"NO_GRAD = {self._no_grad}",
            "return function": f"return {compiled}",
        }.items():
            text = text.replace(f"{old}\n", f"{new}\n")
        script.write_text(text, "utf-8")

    def run_script(self, script: Path) -> str | None:
        _use_own_cache_folder()
        with _own_caches():
            return run_as_main([str(script)])

    def opening_code(self, model_code: str) -> str:
        settings = {key: _literal(text) for key, text in self.options.items()}
        keywords = {key: settings.pop(key) for key in _KEYWORDS if key in settings}
        if settings and (mode := keywords.pop("mode", None)):  # It takes only one of the two.
            from torch._inductor import list_mode_options

            settings = list_mode_options(mode) | settings
        if settings and keywords.get("backend", "inductor") == "inductor":
            keywords["options"] = settings
        arguments = "".join(f", {key}={value!a}" for key, value in keywords.items())
        return f"torch.compile({model_code}{arguments})"


ENGINE = Compile


def _literal(text: str) -> Any:
    with suppress(ValueError, SyntaxError):
        return ast.literal_eval(text.capitalize() if text.lower() in ("true", "false") else text)
    return text


def _check_options(options: Mapping[str, str]) -> None:
    _use_own_cache_folder()
    import torch._inductor.config

    known = [*_KEYWORDS, *torch._inductor.config.get_config_copy()]
    for key, text in options.items():
        if key not in known:
            raise GraphdbgError(f"torch.compile has no option {key}{did_you_mean(key, known)}")
        if key in ("dynamic", "fullgraph") and not isinstance(_literal(text), bool):
            raise GraphdbgError(f"{key} must be true or false, not {text}")
        given: Any = {key: _literal(text)}
        keywords: Any = given if key in _KEYWORDS else {"options": given}
        try:
            torch.compile(_literal, **keywords)
        except Exception as error:
            raise GraphdbgError(f"torch.compile refuses {key}={text}: {error}") from None


_REAL_RUNS: dict[
    tuple[Path, _Build], Any
] = {}  # A child serves one search, with one set of inputs.


def _real_run(file: Path, inputs: Mapping[str, Value], build: _Build) -> Any:
    if (file, build) not in _REAL_RUNS:
        _REAL_RUNS.clear()  # To run a file again may replace the ops that it defines.
        _use_own_cache_folder()
        backward, path = build.loss_at is not None, file.with_name(f"{file.name}:{build.entry}")
        loss = str(build.loss_at) if backward else None
        model: Any = load_model(
            path, lambda _: inputs, seed=build.seed, backward=backward, loss=loss
        )
        _REAL_RUNS[file, build] = model.run_for_real.func
    return _REAL_RUNS[file, build]


def _use_own_cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "graphdbg/inductor")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        advice = "set XDG_CACHE_HOME to a folder that you can write to"
        raise GraphdbgError(
            f"cannot keep kernels in {folder}: {error.strerror}; {advice}"
        ) from None
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder)
    os.environ["TRITON_CACHE_DIR"] = str(folder / "triton")
    for cache in ("FX_GRAPH", "AUTOGRAD", "AUTOTUNE"):
        os.environ[f"TORCHINDUCTOR_{cache}_REMOTE_CACHE"] = "0"
    return folder


@contextmanager
def _own_caches() -> Iterator[None]:
    """Compiled kernels are kept, by their source. The caches of whole graphs start empty.

    Those cannot be off, as a fault may be theirs; nor kept, as one trial would then spoil the next.
    """
    from torch._functorch._aot_autograd.autograd_cache import AOTAutogradCache
    from torch._inductor import codecache

    headers = _use_own_cache_folder() / "precompiled_headers"
    with ExitStack() as stack:
        for cache in (codecache.FxGraphCache, AOTAutogradCache):
            empty = stack.enter_context(TemporaryDirectory(prefix="graphdbg-"))
            stack.enter_context(patch.object(cache, "_get_tmp_dir", lambda folder=empty: folder))
        stack.enter_context(patch.object(codecache, "_HEADER_DIR", str(headers)))
        stack.enter_context(patch.object(codecache, "_HEADER_LOCK_DIR", str(headers / "locks")))
        yield


def _failed(error: OpError, ops: tuple[TracedOp, ...]) -> Attempt:
    cause = error.__context__ or error
    if "InvalidCxxCompiler" in str(cause):
        raise GraphdbgError("torch.compile needs a C++ compiler, such as g++, and finds none")
    # Dynamo tells the user's line in its message. Any other error has it in the traceback.
    frames = python_frames("".join([*format_tb(cause.__traceback__), str(cause)]))
    ours = str(Path(__file__).parents[1])
    origin = NodeOrigin(stack=tuple(x for x in frames if not x.file.startswith(ours)))
    suspect = TracedOp("", origin) if origin.source else None
    # Hints and links follow, for many lines.
    reason = " ".join(re.split(r"\n\s*(?:Hint:|\n)", str(error))[0].split())
    return Attempt(failure="raises", reason=reason, ops=ops, suspect=suspect)
