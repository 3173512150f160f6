"""Names the ops of the graphs that Dynamo captures, and has only some of them compiled."""

import io
import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, TypeAlias

import torch
from torch import fx
from torch._guards import TracingContext
from torch.utils import _pytree as pytree

from ..ir.origin import NodeOrigin, python_frames
from ..ir.traced import TracedOp

Backend: TypeAlias = Callable[[fx.GraphModule, list[Any]], Callable[..., Any]]

_IMPORTS = """import math
from math import inf, nan

import torch
import torch._inductor.inductor_prims  # Dynamo rewrites some calls to these.
from torch import device"""
_MOST_CALLS = 16
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float, torch.Size)
_SET_GRAD = torch._C._set_grad_enabled
_ENTER_AUTOCAST, _EXIT_AUTOCAST = torch.amp._enter_autocast, torch.amp._exit_autocast  # pyright: ignore
_STEP_IN_PATH = re.compile(r"\['(\w+)'\]|\.(\w+)|\[(\d+)\]")


def ops_of(graph: fx.Graph) -> dict[fx.Node, TracedOp]:
    """Its nodes that work on tensors. An op is the same in each graph that its line is in."""
    ops: dict[fx.Node, TracedOp] = {}
    seen: Counter[TracedOp] = Counter()
    for node in graph.nodes:
        if node.target is operator.getitem and isinstance(_example(node.args[0]), list | tuple):
            if node.args[0] in ops and not _is_number(node):
                ops[node] = ops[node.args[0]]  # One of several results.
        elif node.op.startswith("call") and not _is_number(node) and not _sets_mode(node):
            name = getattr(node.target, "__name__", str(node.target)).removesuffix(".default")
            op = TracedOp(name, NodeOrigin(_module_of(node), python_frames(node.stack_trace or "")))
            ops[node] = op._replace(repeat=seen[op])
            seen[op] += 1
    return ops


def compile_only(
    chosen: Collection[TracedOp], whole: fx.GraphModule, inputs: list[Any], backend: Backend
) -> Callable[..., Any]:
    """The graph, in which each run of chosen ops is compiled, and the rest stays eager."""
    graph, ops = whole.graph, ops_of(whole.graph)
    examples = dict(zip(graph.find_nodes(op="placeholder"), inputs))
    steps = [node for node in graph.nodes if node in ops or _sets_mode(node)]
    for is_chosen, run in groupby(steps, lambda node: ops.get(node) in chosen):
        if is_chosen:
            nodes = list(run)
            with _modes_at(nodes[0]):
                _replace_by_compiled(nodes, whole, examples, backend)
    whole.recompile()
    return whole.forward


def _replace_by_compiled(
    nodes: Sequence[fx.Node], whole: fx.GraphModule, examples: dict[fx.Node, Any], backend: Backend
) -> None:
    part, copies, fed = fx.Graph(), {}, []

    def take(node: fx.Node) -> fx.Node:
        """Numbers are worked out again inside, so that they stay as symbolic as they were."""
        if node in copies:
            return copies[node]
        if node in inside or node.op == "get_attr" or (_is_number(node) and node not in examples):
            copies[node] = part.node_copy(node, take)
        else:
            with part.inserting_after(copies[fed[-1]]) if fed else part.inserting_before():
                copies[node] = part.placeholder(node.name)
            copies[node].meta = dict(node.meta)
            copies[node]._dynamo_source = getattr(node, "_dynamo_source", None)
            fed.append(node)
        return copies[node]

    inside = set(nodes)
    for node in (*filter(_is_number, examples), *nodes):
        take(node)
    # The call goes after the last of them, and so must the numbers that were read in between.
    after, results = nodes[-1].next, [x for x in nodes if not inside.issuperset(x.users)]
    part.output(tuple(copies[node] for node in results))
    fake = TracingContext.get().fake_mode
    assert fake is not None
    arguments = [examples[x] if x in examples else fake.from_tensor(_example(x)) for x in fed]
    # It must pass for one of Dynamo's own graphs, or it gets other guards and no cache.
    module = fx.GraphModule(whole, part)
    module.meta, module._param_name_to_source = dict(whole.meta), whole._param_name_to_source
    compiled = backend(module, arguments)

    def compiled_part(*values: Any) -> Any:
        return compiled(*values)

    between = [x for x in _span(nodes[0], after) if x not in inside and x.op.startswith("call")]
    with whole.graph.inserting_before(after):
        call = whole.graph.call_function(compiled_part, tuple(fed))
        for at, node in enumerate(results):
            result = whole.graph.call_function(operator.getitem, (call, at))
            result.meta = node.meta
            node.replace_all_uses_with(result, lambda user: user not in inside)
    for node in between:
        after.prepend(node)
    for node in reversed(nodes):
        whole.graph.erase_node(node)


def _span(first: fx.Node, end: fx.Node) -> Iterator[fx.Node]:
    while first is not end:
        yield first
        first = first.next


@contextmanager
def _modes_at(start: fx.Node) -> Iterator[None]:
    """Autograd and autocast, as the graph has set them by the time that it gets to a node."""
    earlier = list(_span(next(iter(start.graph.nodes)), start))
    left = [node.args[0] for node in earlier if node.target is _EXIT_AUTOCAST]
    with ExitStack() as stack:
        for node in earlier:
            arguments: Any = node.args
            if node.target is _SET_GRAD:
                stack.enter_context(torch.set_grad_enabled(*arguments))
            elif node.target is _ENTER_AUTOCAST and node not in left:
                stack.enter_context(torch.autocast(*arguments))
        yield


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, fx.Node) else None


def _is_number(node: fx.Node) -> bool:
    leaves = pytree.tree_leaves(_example(node))
    return bool(leaves) and all(isinstance(leaf, _NUMBERS) for leaf in leaves)


def _sets_mode(node: fx.Node) -> bool:
    return node.target in (_SET_GRAD, _ENTER_AUTOCAST, _EXIT_AUTOCAST)


def _module_of(node: fx.Node) -> str:
    """`layers.0` for Dynamo's `L['self']._modules['layers']._modules['0']`."""
    path = next(reversed(node.meta.get("nn_module_stack", {}).values()), [""])[0]
    steps = ["".join(groups) for groups in _STEP_IN_PATH.findall(path)]
    return ".".join(step for step in steps[1:] if step not in ("_modules", "_orig_mod"))


def saving(folder: Path) -> Backend:
    """A backend that compiles nothing, but saves the parts and their calls for _fx_script.py."""
    names: dict[str, str] = {}
    calls: list[tuple[object, ...]] = []

    def backend(part: fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        name = names.setdefault(part.code, f"part_{len(names)}")
        functions = (re.sub(r"forward\(self,? ?", f"{names[code]}(", code) for code in names)
        text = "\n\n\n".join([_IMPORTS, *map(str.strip, functions)])
        (folder / "parts.py").write_text(re.sub(r"(?m);  (\w+ = )+None$", "", text) + "\n", "utf-8")

        def call(*values: Any) -> Any:
            if len(calls) < _MOST_CALLS:
                autocast = torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu")
                torch.save(values, kept := io.BytesIO())  # A copy in which views stay views.
                copies = torch.load(io.BytesIO(kept.getvalue()))
                calls.append((name, copies, torch.is_grad_enabled(), autocast or None))
                torch.save(calls, folder / "calls.pt")
            return part(*values)

        return call

    return backend
