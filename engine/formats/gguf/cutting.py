"""Parts of a GGUF model. A file holds no graph, so nothing can be cut out of one.

A part is therefore a small JSON file that names the model and some tensors. llama.cpp runs the
whole model: the part's inputs are written over its own values, and the outputs are read on the way.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ...ir.cutting import REPRODUCER_MARK, Cut, Cutter
from ...ir.graph import Node
from ...values import Value
from .building import DOMAIN, PAST_IDS


class GgufCutter(Cutter):
    suffix, runs_in_place = ".json", True

    def own_file(self) -> Path | None:
        """A step of a generation is given its cache, which takes more words."""
        return None if PAST_IDS in self.model.graph.inputs else self.model.files[0]

    def is_weight(self, node: Node) -> bool:
        """llama.cpp fills in the positions, the masks and an empty cache before its graph runs."""
        makers = (maker for name in node.reads for maker in node.graph.producers.get(name, ()))
        return node.domain == DOMAIN and all(map(self.is_weight, makers))

    def write(self, cut: Cut | None, file: Path, **more: str) -> None:
        graph = self.model.graph
        outputs = cut.outputs if cut else dict.fromkeys(graph.outputs)
        # The length of a past cache is the one size that has a name.
        past = (name for name in graph.inputs if name.startswith("past_cache"))
        content: dict[str, Any] = {
            **more,
            "model": str(self.model.files[0].absolute()),
            "outputs": {name: self._sizes(name) for name in outputs},
            "needed": [name for name, value in outputs.items() if value is not None],
            "transposed": [name for name in past if self._sizes(name)[-1] is None],
        }
        file.write_text(json.dumps(content) + "\n")

    def write_reproducer(
        self, cut: Cut | None, file: Path, inputs: Mapping[str, Value]
    ) -> Mapping[str, Value]:
        self.write(cut, file, made_by=REPRODUCER_MARK)
        return inputs

    def _sizes(self, name: str) -> list[int | None]:
        shape = self.model.graph.types[name].shape or ()
        return [size if isinstance(size, int) else None for size in shape]
