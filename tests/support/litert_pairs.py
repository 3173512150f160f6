"""A small PyTorch net, and the same as a .tflite file, written the way that litert-torch does.

`converted` takes the ways in which a converter may get it wrong. With `quantised`, the scales are
calibrated on LiteRT's own run of the float file.
"""

from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from ai_edge_litert.interpreter import Interpreter, OpResolverType
from torch import nn

from .litert_files import Out, Subgraph, tflite_bytes, write_tflite

IMAGE = np.random.default_rng(0).standard_normal((1, 3, 8, 8), np.float32)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm = nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.down, self.last = nn.Conv2d(4, 4, 3, 2, 1), nn.Conv2d(4, 2, 1)
        self.norm.running_mean.normal_(0, 0.2)
        self.norm.running_var.uniform_(0.01, 0.04)
        self.eval()

    def forward(self, image):
        h = self.first(image)
        h = self.norm(h)
        h = F.relu6(h)
        h = F.interpolate(h, size=(11, 13), mode="nearest")
        h = F.avg_pool2d(h, 3, 1, 1, count_include_pad=False)
        h = F.interpolate(h, size=(12, 12), mode="bilinear")
        h = self.down(h)
        h = F.leaky_relu(h, 0.2)
        return self.last(h)


def source():
    return Net(), (torch.from_numpy(IMAGE),)


class Writer:
    """Writes ops in float, or with the `scales` and zero points of their results in int8."""

    POOL: ClassVar = {"filter_width": 3, "filter_height": 3, "stride_w": 1, "stride_h": 1}

    def __init__(self, scales=None):
        self.net, self.scales, self.names = Subgraph(), scales, {}

    def out(self, name, shape):
        return Out(name, shape, "int8", *self.scales[name]) if self.scales else Out(name, shape)

    def input(self, name, shape):
        out = self.out(name, shape)
        self.names[x := self.net.input(name, shape, out.dtype, out.scale, out.zero_point)] = name
        return x

    def op(self, op, inputs, name, shape, **options):
        self.names[y := self.net.op(op, inputs, self.out(name, shape), **options)] = name
        return y

    def conv(self, x, weight, bias, name, shape, stride=1, weight_scale=1, **options):
        weight = np.ascontiguousarray(weight.transpose(0, 2, 3, 1))
        if self.scales:
            steps = abs(weight).max((1, 2, 3)) / 127
            codes = np.rint(weight / steps[:, None, None, None]).astype("int8")
            weight = self.net.weight(codes, f"{name}/w", steps * weight_scale)
            steps = steps * self.scales[self.names[x]][0]
            bias = self.net.weight(
                np.rint(bias / steps).astype("int32"), f"{name}/b", steps * weight_scale
            )
        strides = {"stride_w": stride, "stride_h": stride}
        return self.op("CONV_2D", [x, weight, bias], name, shape, **strides, **options)

    def pad(self, x, name, size):
        widths = np.int32([[0, 0], [1, 1], [1, 1], [0, 0]])
        return self.op("PAD", [x, widths], name, (1, *size, 4))


def converted(faults=(), scales=None, channels_last=False):
    net, writer = Net(), Writer(scales)
    weights = {name: value.numpy() for name, value in net.state_dict().items()}
    factors = weights["norm.running_var"] + (1e-2 if "epsilon" in faults else 1e-5)
    factors = 1 / np.sqrt(factors)
    filters = weights["first.weight"] * factors[:, None, None, None]
    filters = filters.swapaxes(2, 3) if "filters" in faults else filters
    bias = (weights["first.bias"] - weights["norm.running_mean"]) * factors
    x = writer.input("image", (1, 8, 8, 3) if channels_last else (1, 3, 8, 8))
    if not channels_last:
        x = writer.op("TRANSPOSE", [x, np.int32([0, 2, 3, 1])], "nhwc", (1, 8, 8, 3))
    fused = {"fused_activation_function": "RELU" if "activation" in faults else "RELU6"}
    x = writer.conv(x, filters, bias, "first", (1, 8, 8, 4), padding="SAME", **fused)
    options = {"half_pixel_centers": "nearest" in faults}
    x = writer.op(
        "RESIZE_NEAREST_NEIGHBOR", [x, np.int32([11, 13])], "nearest", (1, 11, 13, 4), **options
    )
    x = writer.pad(x, "counted", (13, 15)) if "count" in faults else x
    padding = "VALID" if "count" in faults else "SAME"
    x = writer.op("AVERAGE_POOL_2D", [x], "pooled", (1, 11, 13, 4), padding=padding, **Writer.POOL)
    options = {"align_corners" if "corners" in faults else "half_pixel_centers": True}
    x = writer.op("RESIZE_BILINEAR", [x, np.int32([12, 12])], "smooth", (1, 12, 12, 4), **options)
    x = x if "same" in faults else writer.pad(x, "padded", (14, 14))
    options = {"padding": "SAME" if "same" in faults else "VALID"}
    options["weight_scale"] = 2 if "weight scale" in faults else 1
    x = writer.conv(
        x, weights["down.weight"], weights["down.bias"], "down", (1, 6, 6, 4), 2, **options
    )
    x = writer.op(
        "LEAKY_RELU", [x], "leaky", (1, 6, 6, 4), alpha=0.01 if "slope" in faults else 0.2
    )
    x = writer.conv(
        x, weights["last.weight"], weights["last.bias"], "last", (1, 6, 6, 2), padding="VALID"
    )
    if not channels_last:
        x = writer.op("TRANSPOSE", [x, np.int32([0, 3, 1, 2])], "y", (1, 2, 6, 6))
    return writer.net.returning(x)


def calibrated(subgraph, image, shared=()):
    """Each tensor's scale and zero point. In each of `shared`, all have those of the first."""
    interpreter = Interpreter(
        model_content=tflite_bytes(subgraph),
        experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        experimental_preserve_all_tensors=True,
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image)
    interpreter.invoke()
    scales = {}
    for tensor in interpreter.get_tensor_details():
        values = interpreter.get_tensor(tensor["index"])
        low, high = min(float(values.min()), 0), max(float(values.max()), 1e-6)
        scales[tensor["name"]] = (high - low) / 255, round(-128 - low * 255 / (high - low))
    return scales | {name: scales[names[0]] for names in shared for name in names}


def write_converted(folder, *faults, quantised=False, rescaled=None, channels_last=False):
    """`rescaled` changes the scales and zero points, once they are calibrated."""
    subgraph = converted(faults, channels_last=channels_last)
    if quantised:
        shared = [("first", "nearest", "counted", "pooled", "smooth", "padded")]
        image = np.moveaxis(IMAGE, 1, -1).copy() if channels_last else IMAGE
        scales = calibrated(subgraph, image, shared)
        subgraph = converted(faults, scales | (rescaled(scales) if rescaled else {}), channels_last)
    name = "_".join(["net", *faults, *["int8"] * quantised, *["nhwc"] * channels_last])
    return write_tflite(folder / f"{name}.tflite", subgraph)


def write_detector(folder, *, quantised=True, largest_box=640.0, joins_in_float=False):
    """Four channels of boxes and three of scores, joined into one output."""
    weights = np.random.default_rng(1).standard_normal((7, 3, 1, 1), np.float32)

    def written(scales):
        writer, parts = Writer(scales), []
        x = writer.input("image", (1, 8, 8, 3))
        for name, rows in ("boxes", weights[:4] * largest_box / 8), ("scores", weights[4:]):
            shape, zeros = (1, 8, 8, len(rows)), np.zeros(len(rows), "float32")
            y = writer.conv(x, rows, zeros, name, shape, padding="VALID")
            y = writer.op("LOGISTIC", [y], "chances", shape) if name == "scores" else y
            if scales and joins_in_float:
                y = writer.net.op("DEQUANTIZE", [y], Out(f"{name}_dequant", shape))
            elif scales:
                y = writer.net.op("QUANTIZE", [y], Out(f"{name}_q", shape, "int8", *scales["y"]))
            parts.append(y)
        writer.scales = None if joins_in_float else scales
        return writer.net.returning(writer.op("CONCATENATION", parts, "y", (1, 8, 8, 7), axis=3))

    scales = calibrated(written(None), PIXELS) | {"chances": (1 / 256, -128)}
    name = f"detector_{quantised}_{largest_box:.0f}_{joins_in_float}.tflite"
    return write_tflite(folder / name, written(scales if quantised else None))


PIXELS = np.moveaxis(IMAGE, 1, -1).copy()
