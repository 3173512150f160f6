"""Finds every reason for which onnxruntime refuses a model. It names only the first itself."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from ....ir.flaws import Flaw, Inquiry
from ....ir.graph import Model, Node
from ....values import Dim
from ..importer import opsets_of
from ..runners import runtime
from .loading import Loader, Refusal, imported_opsets
from .signatures import Catalogue, Signature, is_in_runtime, port_at
from .type_names import in_words, listed
from .type_walk import TypeWalk, Use

_CATALOGUE = Catalogue(has_runtime=True)
_FIRST_IR_WITH_CONSTANTS = 4
_SOME_OPSET = {"": 13}
_ALIAS = re.compile(r"\$(in|out)\d+")  # The names in a model of one node.
_PREAMBLE = re.compile(
    r"^(Exception during \w+: |This is an invalid model\. |Node \(\) Op \(\w+\) "
    r"|\[(Shape|Type)InferenceError\] )+"
)


class Refusals:
    """The schemas say what to change, and loading each node alone shows who is at fault."""

    def __init__(self, model: Model, loader: Loader, provider: str, inquiry: Inquiry) -> None:
        self._model, self._loader, self._inquiry = model, loader, inquiry
        self._provider = provider
        self._runtime = f"onnxruntime {runtime.import_onnxruntime().__version__}"
        # Versions that it takes, so that a file that is too new still has its nodes checked.
        self._ir_version: int = model.parsed.ir_version
        self._opsets = imported_opsets(model)
        self._newest: dict[str, int] = {}

    def problems(self, refusal: Refusal) -> list[Flaw]:
        """`refusal` is that of the whole model."""
        walk, report = TypeWalk(self._model, _CATALOGUE), self._inquiry.shapes()
        found = [Flaw(None, text) for text in self._too_new()] + walk.flaws
        predicted = {problem.index for problem in report.problems}
        shapes = _unambiguous(self._model, report.shapes)
        for done, use in enumerate(walk.uses):
            self._inquiry.progress(done / len(walk.uses))
            found += [
                Flaw(use.node.index, text)
                for text in self._faults(use, {} if use.node.index in predicted else shapes)
            ]
        is_about_shapes = predicted and "ShapeInferenceError" in refusal.reason
        if found or is_about_shapes:
            return found
        return [self._placed(self._loader.whole(labelled=True) or refusal)]

    # The file's versions.

    def _too_new(self) -> Iterator[str]:
        loader, given = self._loader, self._ir_version
        if loader.versions(given, _SOME_OPSET):
            self._ir_version = _newest(given, lambda tried: loader.versions(tried, _SOME_OPSET))
            yield (
                f"the IR version is {given}, but {self._runtime} reads up to {self._ir_version}; "
                f"set ir_version to {self._ir_version}, or upgrade onnxruntime"
            )
        imports = {(*pair, ""): None for pair in self._opsets.items()}
        for function in self._model.parsed.functions:
            pairs = opsets_of(function.opset_import).items() - self._opsets.items()
            imports |= {
                (*pair, f" in the function {function.name}"): None for pair in sorted(pairs)
            }
        for domain, opset, place in imports:

            def refused(tried: int, domain: str = domain) -> Refusal | None:
                return loader.versions(self._ir_version, _SOME_OPSET | {domain: tried})

            if opset and refused(opset):
                self._newest[domain] = newest = _newest(opset, refused)
                yield (
                    f"the opset of {domain or 'ai.onnx'}{place} is {opset}, but {self._runtime} "
                    f"reads up to {newest}; {self._way_down(domain, newest)}, "
                    "or upgrade onnxruntime"
                )

    def _way_down(self, domain: str, opset: int) -> str:
        changed = sorted(
            {n.op for n in self._model.nodes if n.domain == domain and self._is_new(n)}
        )
        if not changed:
            return f"none of the model's ops has changed since, so set it to {opset}"
        return f"export with opset {opset} (what changed since: {', '.join(changed[:5])})"

    def _is_new(self, node: Node) -> bool:
        signature = _CATALOGUE.find(node.domain, node.op, node.opset)
        return bool(signature and signature.since > self._newest.get(node.domain, node.opset))

    # Its nodes.

    def _faults(self, use: Use, shapes: Mapping[str, tuple[Dim, ...] | None]) -> tuple[str, ...]:
        node = use.node
        is_typed = all(kind for name, kind in zip(node.inputs, use.inputs) if name)
        if self._is_new(node):
            return use.faults
        if not use.faults and not is_in_runtime(node.domain, node.op):
            return (f"{self._runtime} does not have {node.qualified_op}; use other ops",)
        if node.bodies or not is_typed:
            return use.faults
        ir_version = max(self._ir_version, _FIRST_IR_WITH_CONSTANTS)
        refusal = self._loader.node(use, shapes, ir_version, self._opsets_for(node))
        if refusal is None:
            return ()
        if use.faults:
            return use.faults
        if refusal.lacks_kernel and (text := self._missing_kernel(use)):
            return (text,)
        names = {f"$in{position}": name for position, name in enumerate(node.inputs)}
        names |= {f"$out{position}": name for position, name in enumerate(node.outputs)}
        return (_ALIAS.sub(lambda alias: names.get(alias[0], alias[0]), _in_its_words(refusal)),)

    def _opsets_for(self, node: Node) -> dict[str, int]:
        opsets = {node.domain: node.opset} if node.opset > 1 else {}  # From its function.
        opsets |= self._opsets
        return {name: min(opset, self._newest.get(name, opset)) for name, opset in opsets.items()}

    def _missing_kernel(self, use: Use) -> str | None:
        """None if the op has no kernels at all, but a function body with an op that lacks one."""
        node, providers = use.node, (self._provider, runtime.CPU)
        signature = _CATALOGUE.find(node.domain, node.op, node.opset)
        kernels = runtime.kernels().get((node.domain, node.op), ())
        kernels = [kernel for kernel in kernels if kernel.provider in providers]
        if signature is None:
            return None
        lacks = f"onnxruntime has no {short_name(self._provider)} kernel for {node.op}"
        bound = _bound_types(use, signature)
        current = [kernel for kernel in kernels if covers(kernel, signature)]
        opsets = sorted(k.version_range[0] for k in kernels if not _misfits(k, bound))
        later = [opset for opset in opsets if opset > node.opset]
        if not current:
            if later or opsets:
                opset = later[0] if later else opsets[-1]
                return f"{lacks} at opset {node.opset}; export with opset {opset}"
            kinds = " and ".join(dict.fromkeys(map(in_words, filter(None, use.inputs))))
            return f"{lacks}{kinds and ' on '}{kinds}; use another dtype, or other ops"
        fewest = min((_misfits(kernel, bound) for kernel in current), key=len)
        if not fewest:
            return None
        nearest = [kernel for kernel in current if _misfits(kernel, bound) == fewest]
        wrong = " and ".join(dict.fromkeys(in_words(bound[variable].kind) for variable in fewest))
        cures = ", and ".join(
            f"{' and '.join(bound[variable].names[:3])} "
            + listed(kind for kernel in nearest for kind in kernel.type_constraints[variable])
            for variable in fewest
        )
        newer = f", or export with opset {later[0]} or later" if later else ""
        return f"{lacks} on {wrong}; make {cures}{newer}"

    def _placed(self, refusal: Refusal) -> Flaw:
        """At the node that the message names last, by its own name or by that of its result."""
        named = {name: node for node in self._model.nodes for name in node.outputs if name}
        named |= {node.label: node for node in self._model.nodes}
        quoted = re.findall(r"\(([^()]+)\)|'([^']+)'|\"([^\"]+)\"|Node:(\S+)", refusal.reason)
        nodes = [named[name] for name in map("".join, quoted) if name in named]
        return Flaw(nodes[-1].index if nodes else None, _in_its_words(refusal))


def short_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def covers(kernel: Any, signature: Signature) -> bool:
    """Whether the kernel is for this revision of its op."""
    first, last = kernel.version_range
    return first == signature.since or first < signature.since <= last < (1 << 31) - 1


def _in_its_words(refusal: Refusal) -> str:
    return f"onnxruntime refuses it: {_PREAMBLE.sub('', refusal.reason)}"


def _newest(refused: int, refusal_of: Callable[[int], Refusal | None]) -> int:
    """The highest version that loads, below one that does not."""
    versions = range(1, min(refused, 1 << 31))
    return bisect_left(versions, True, key=lambda version: refusal_of(version) is not None)


class _Bound(NamedTuple):
    kind: str
    names: list[str]  # The inputs that have it, or else the outputs.


def _bound_types(use: Use, signature: Signature) -> dict[str, _Bound]:
    """What each type variable stands for. A kernel may also go by the name of a port."""
    inputs: dict[str, _Bound] = {}
    outputs: dict[str, _Bound] = {}
    for bound, ports, names, types in (
        (inputs, signature.inputs, use.node.inputs, use.inputs),
        (outputs, signature.outputs, use.node.outputs, use.outputs),
    ):
        for position, (name, kind) in enumerate(zip(names, types)):
            if name and kind and (port := port_at(ports, position)):
                for key in (port.variable, port.name):
                    if name not in bound.setdefault(key, _Bound(kind, [])).names:
                        bound[key].names.append(name)
    return outputs | inputs


def _misfits(kernel: Any, bound: Mapping[str, _Bound]) -> list[str]:
    """The variables whose types the kernel does not take."""
    taken = kernel.type_constraints
    return [name for name in bound if name in taken and bound[name].kind not in taken[name]]


def _unambiguous(
    model: Model, shapes: Mapping[str, tuple[Dim, ...] | None]
) -> dict[str, tuple[Dim, ...] | None]:
    """Less the names that a body or function shares with the main graph, whose shape they have."""
    inner = {name for body in model.graphs[1:] for name in body.names()}
    shared = inner.intersection(model.graph.names())
    return {name: shape for name, shape in shapes.items() if name not in shared}
