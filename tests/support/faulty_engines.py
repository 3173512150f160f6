"""LiteRT and llama.cpp with a fault planted, which one of their switches turns off."""

from unittest import mock

import flatbuffers
from ai_edge_litert import schema_py_generated as schema

from graphdbg.engine.runtimes.litert import LiteRt
from graphdbg.engine.runtimes.llama_cpp import Context, LlamaCpp


def without_bias(path, name):
    """The file's bytes, in which the op that reads the bias of that name goes without."""
    with open(path, "rb") as file:
        model = schema.ModelT.InitFromPackedBuf(file.read(), 0)
    for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
        if tensor.name == name.encode():
            model.buffers[tensor.buffer].data = model.buffers[tensor.buffer].data * 0
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


class XnnpackDropsBias(LiteRt):
    def execute(self, model_path, inputs):
        is_faulty = self.options.get("kernels", "xnnpack") == "xnnpack"
        return super().execute(without_bias(model_path, "b2") if is_faulty else model_path, inputs)


class XnnpackStretchesWeight(LiteRt):
    """The scale of the weight `w` is a tenth too large."""

    def execute(self, model_path, inputs):
        content = bytearray(model_path.read_bytes())
        for tensor in schema.ModelT.InitFromPackedBuf(content, 0).subgraphs[0].tensors:
            if tensor.name == b"w" and self.options.get("kernels", "xnnpack") == "xnnpack":
                tensor.quantization.scale *= 1.1  # It views the content.
        return super().execute(bytes(content), inputs)


class StretchingLlama(LlamaCpp):
    """Unless its `switch` is off, `tensor` is a fifth too large in a run of so many tokens."""

    def __init__(self, switch, tensor, tokens=range(999)):
        super().__init__()
        self.switch, self.tensor, self.tokens = switch, tensor, tokens

    def execute(self, model_path, inputs):
        decode = Context.decode

        def faulty(context, ids, watcher=None):
            def stretch(name, node):
                if name == self.tensor and len(ids) in self.tokens:
                    node.array()[...] *= 1.2
                return watcher and watcher(name, node)

            return decode(context, ids, stretch)

        is_off = self.options.get(self.switch) == "off"
        with mock.patch.object(Context, "decode", decode if is_off else faulty):
            return super().execute(model_path, inputs)
