"""Pairs a converted model's tensors with its original's by their places in the two graphs.

It walks both graphs back from their outputs, where an operand's position leaves no doubt, and
steps over what converters add or fold away. Names serve only where that walk loses its way, as
behind a fused op.
"""

from ..errors import GraphdbgError
from ..ir.graph import Graph, Node
from .pairing import Named, Pairing
from .sides import Side

QUANTISERS = ("QuantizeLinear", "DynamicQuantizeLinear")
CLAMPS = ("Relu", "Clip")  # A quantiser's range can do their work.
_FOLDED = (*CLAMPS, "BatchNormalization", "Add", "Mul")  # Into the product before them.
_COMMUTATIVE = ("Add", "Mul", "Max", "Min", "Sum", "And", "Or", "Equal")
_PRODUCTS = ("MatMul", "Gemm", "Conv")


class ByStructure(Pairing):
    def __init__(self, converted: Side, original: Side) -> None:
        super().__init__()
        self.converted, self.original = converted, original
        self._waiting: list[tuple[Named, Named]] = []
        ours, theirs = converted.model.graph, original.model.graph
        self.graphs[theirs] = ours
        for name, their_name in paired_inputs(ours, theirs).items():
            self.meanings[Named(ours, name)] = Named(theirs, their_name)
        for name, their_name in paired_outputs(ours, theirs).items():
            self._walk(Named(ours, name), Named(theirs, their_name))
        self._resume_by_name()

    def plain(self, tensor: Named) -> Named:
        """A tensor of the original, before any nodes that do nothing to it."""
        side = self.original
        while (node := side.producers.get(tensor)) and node.traits.recodes in ("same", "cast"):
            source = side.inputs[node][0]
            if not (source and side.is_real(source)):
                break
            if side.type_name(source) != side.type_name(tensor):
                break
            tensor = source
        return tensor

    def _resume_by_name(self) -> None:
        for node in reversed(self.converted.nodes):
            for tensor in filter(None, self.converted.outputs[node]):
                if tensor not in self.meanings and (namesake := self._namesake(tensor)):
                    self._walk(tensor, namesake)

    def _namesake(self, tensor: Named) -> Named | None:
        graph = next((theirs for theirs, ours in self.graphs.items() if ours is tensor.graph), None)
        namesake = graph and Named(graph, tensor.name)
        if not namesake or self.original.producers.get(namesake) in self.twins:
            return None
        ours, theirs = self.converted.seen.get(tensor), self.original.seen.get(namesake)
        is_alike = ours and theirs and ours.shape == theirs.shape
        is_real = self.converted.is_real(tensor) and self.original.is_real(namesake)
        return namesake if is_alike and is_real else None

    def _walk(self, start: Named, their_start: Named) -> None:
        self._waiting.append((start, their_start))
        while self._waiting:
            ours, theirs = self._waiting.pop()
            theirs = self.plain(theirs)
            is_alike = (ours in self.converted.fixed) == (theirs in self.original.fixed)
            if ours in self.meanings or not is_alike:
                continue
            if self.graphs.get(theirs.graph) is ours.graph:
                self._pair(ours, theirs)
            elif (node := self.converted.computer(ours)) and (source := self._recoded(node)):
                self._waiting.append((source, theirs))  # A body recodes an outer tensor.

    def _pair(self, ours: Named, theirs: Named) -> None:
        node, twin = self.converted.computer(ours), self.original.computer(theirs)
        if node is None and ours not in self.converted.fixed:
            return  # An input, which means something else.
        self.meanings[ours] = theirs
        if node is None:
            return
        source = self._recoded(node)
        if source is None or (twin and self._is_own_recoding(node, twin)):
            if twin:
                self._pair_computations(node, twin)
            return
        if node.op in QUANTISERS and twin and twin.op in CLAMPS:
            before = self._computer_behind(source)
            if not (before and before.op == twin.op):
                self.twins[twin] = node
                self._waiting.append((source, self._first(self.original, twin)))
                return
        self.sources[ours] = source
        self._waiting.append((source, theirs))

    def _recoded(self, node: Node) -> Named | None:
        """The tensor whose numbers the node gives in another type, if that is all it does."""
        side = self.converted
        source, result = side.inputs[node][:1], side.outputs[node][0]
        if node.op in (*QUANTISERS, "DequantizeLinear"):
            return source[0]
        if node.traits.recodes and side.is_real(source[0]) and side.is_real(result):
            return source[0]
        return None

    def _is_own_recoding(self, node: Node, twin: Node) -> bool:
        """Whether the original has this cast or quantiser too, as opposed to one before it."""
        if node.op != twin.op:
            return False
        if node.op != "Cast":
            return True
        before = self.converted.computer(self._first(self.converted, node))
        is_last_of_several = before and before.op == "Cast" and node.name != twin.name
        return self.original.is_real(self._first(self.original, twin)) and not is_last_of_several

    def _computer_behind(self, tensor: Named) -> Node | None:
        while (node := self.converted.computer(tensor)) and (source := self._recoded(node)):
            tensor = source
        return node

    def _pair_computations(self, node: Node, twin: Node) -> None:
        ours, theirs = self.converted, self.original
        product = self._product_behind(ours, node, ("Cast", "Mul", "Add"))
        is_rescaling = product and "Integer" in product.op and self._scales(node)
        if node.op == twin.op and not is_rescaling:
            self.twins.setdefault(twin, node)
            self._pair_operands(node, twin)
            return
        kin: tuple[Node | None, Node | None] = node, twin
        if not _are_kin(node, twin):
            kin = product, self._product_behind(theirs, twin, _FOLDED)
        if kin[0] and kin[1] and _are_kin(kin[0], kin[1]):
            self.twins.setdefault(twin, kin[0])
            operands = self._varying(ours, kin[0]), self._varying(theirs, kin[1])
            if len(operands[0]) == len(operands[1]):
                self._waiting += zip(*operands)

    def _scales(self, node: Node) -> bool:
        """Whether this is the Mul that turns the sums of an integer product into real numbers."""
        before = self.converted.computer(self._first(self.converted, node))
        return node.op == "Mul" and before is not None and before.op == "Cast"

    def _product_behind(
        self, side: Side, node: Node | None, between: tuple[str, ...]
    ) -> Node | None:
        """The product whose result the node only scales, shifts or clamps, or the node itself."""
        while node and node.op in between:
            operands = self._varying(side, node)
            if len(operands) != 1:
                return None
            node = side.computer(operands[0])
        return node

    def _varying(self, side: Side, node: Node) -> list[Named]:
        """Its operands, less weights and the scales that a dynamic quantiser works out."""
        operands = filter(None, side.inputs[node])
        return [t for t in operands if t not in side.fixed and not _is_dynamic_scale(side, t)]

    def _pair_operands(self, node: Node, twin: Node) -> None:
        ours, theirs = self.converted.inputs[node], self.original.inputs[twin]
        if node.op in _COMMUTATIVE and len(ours) == len(theirs) == 2:
            theirs = max(theirs, theirs[::-1], key=lambda order: self._likeness(ours, order))
        self._waiting += [(mine, their) for mine, their in zip(ours, theirs) if mine and their]
        for mine, their in zip(self.converted.outputs[node], self.original.outputs[twin]):
            if mine and their and self.twins[twin] is node:
                self.meanings.setdefault(mine, their)
        if node.bodies and self._have_like_bodies(node, twin):
            for key, body in node.bodies.items():
                their_body = twin.bodies[key]
                self.graphs[their_body] = body
                for name, their_name in zip(body.inputs, their_body.inputs):
                    self.meanings[Named(body, name)] = Named(their_body, their_name)
                self._waiting += zip(
                    self.converted.results(body), self.original.results(their_body)
                )

    def _likeness(self, ours: list[Named | None], theirs: list[Named | None]) -> tuple[int, bool]:
        """How well two orders of operands agree: by what computes them, and then by name."""
        pairs = [(mine, their) for mine, their in zip(ours, theirs) if mine and their]
        score = 0
        for mine, their in pairs:
            node, twin = self._computer_behind(mine), self.original.computer(self.plain(their))
            score += 2 * ((mine in self.converted.fixed) == (their in self.original.fixed))
            score += _are_kin(node, twin) if node and twin else node is twin
        return score, all(mine.name == their.name for mine, their in pairs)

    def _have_like_bodies(self, node: Node, twin: Node) -> bool:
        """Bodies are mixed only if a Cast can bridge whatever goes in and out of them."""
        if node.bodies.keys() != twin.bodies.keys() or self.twins[twin] is not node:
            return False
        for key, body in node.bodies.items():
            ours, theirs = ports(self.converted, body), ports(self.original, twin.bodies[key])
            if len(ours) != len(theirs):
                return False
            for mine, their in zip(ours, theirs):
                is_same = self.converted.type_name(mine) == self.original.type_name(their) != ""
                if not (is_same or (self.converted.is_real(mine) and self.original.is_real(their))):
                    return False
        return True

    @staticmethod
    def _first(side: Side, node: Node) -> Named:
        operand = side.inputs[node][0]
        assert operand is not None
        return operand


def ports(side: Side, body: Graph) -> list[Named]:
    return [*(Named(body, name) for name in body.inputs), *side.results(body)]


def _are_kin(node: Node, twin: Node) -> bool:
    """Quantised ops are named after what they stand in for: MatMulNBits, QLinearAdd, QGemm."""
    is_product = [any(name in op for name in _PRODUCTS[:2]) for op in (node.op, twin.op)]
    is_variant = twin.op in node.op and (node.domain or "Q" in node.op or "Integer" in node.op)
    return node.op == twin.op or all(is_product) or bool(is_variant)


def _is_dynamic_scale(side: Side, tensor: Named) -> bool:
    node = side.computer(tensor)
    if node and node.op == "Mul":
        operands = [t for t in side.inputs[node] if t and t not in side.fixed]
        makers = [(side.computer(operand), operand) for operand in operands]
    else:
        makers = [(node, tensor)]
    return bool(makers) and all(
        maker and maker.op == "DynamicQuantizeLinear" and made.name != maker.outputs[0]
        for maker, made in makers
    )


def paired_inputs(ours: Graph, theirs: Graph) -> dict[str, str]:
    required = [[n for n in graph.inputs if n not in graph.constants] for graph in (ours, theirs)]
    return _paired_ports("inputs", *required)


def paired_outputs(ours: Graph, theirs: Graph) -> dict[str, str]:
    if set(ours.outputs) <= set(theirs.outputs):
        return {name: name for name in ours.outputs}
    return _paired_ports("outputs", list(ours.outputs), list(theirs.outputs))


def _paired_ports(kind: str, ours: list[str], theirs: list[str]) -> dict[str, str]:
    """By name, and the rest in order."""
    if len(ours) != len(theirs):
        raise GraphdbgError(
            f"the model has {len(ours)} {kind} and the original has {len(theirs)}, "
            "so one is not a conversion of the other"
        )
    others = (name for name in theirs if name not in ours)
    return {name: name if name in theirs else next(others) for name in ours}
