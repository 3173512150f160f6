"""`compare` and `diagnose` of .tflite files: against PyTorch, ONNX, and the float file."""

import json
import re
import warnings
from io import BytesIO

import numpy as np
import onnx
import pytest
import torch

from graphdbg.debugger import Session
from support.command_line import graphdbg
from support.litert_files import Out, Subgraph, run_on_litert, write_tflite
from support.litert_pairs import IMAGE, PIXELS, Net, source, write_converted, write_detector

# Each fault's op, words on its line in the source, and words of its explanation.
FAULTS = {
    "filters": ("CONV_2D", "self.first(", "axes 2 and 3 swapped"),
    "epsilon": ("CONV_2D", "self.norm(", "eps 0.01"),
    "activation": ("CONV_2D", "relu6", "RELU"),
    "nearest": ("RESIZE_NEAREST_NEIGHBOR", "nearest", "with half_pixel_centers False"),
    "count": ("AVERAGE_POOL_2D", "avg_pool2d", "count_include_pad True"),
    "corners": ("RESIZE_BILINEAR", "bilinear", "align_corners True"),
    "same": ("CONV_2D", "self.down(", "pad differently"),
    "slope": ("LEAKY_RELU", "leaky_relu", "0.01"),
}


def real_faults(compared):
    return [fault for fault in compared.faults if not fault.is_rounding]


def exported():
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(*source(), file := BytesIO(), dynamo=False, input_names=["pixels"])
    return onnx.load_from_string(file.getvalue())


def opened(path, image=IMAGE):
    return Session(path, inputs={"image": image})


def error_on_litert(path, right):
    graph = Session(path)._run.model.graph
    how, [output] = graph.quantisation_of("image"), graph.outputs
    result = run_on_litert(path, {"image": how.codes(PIXELS)})[output]
    return graph.numbers(output, result) - right


def test_the_file_that_the_tests_write_is_right(tmp_path):
    result = run_on_litert(write_converted(tmp_path), {"image": IMAGE})["y"]
    np.testing.assert_allclose(result, Net()(torch.from_numpy(IMAGE)).detach(), atol=1e-5)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("quantised", [False, True])
@pytest.mark.parametrize("other", ["module", "onnx", "tflite"])
def test_a_healthy_conversion_has_no_fault(tmp_path, other, quantised, channels_last):
    path = write_converted(tmp_path, quantised=quantised, channels_last=channels_last)
    other = {"module": source, "onnx": exported}.get(other, lambda: write_converted(tmp_path))()
    given = {"pixels" if isinstance(other, onnx.ModelProto) else "image": IMAGE}
    first = Session(other[0] if isinstance(other, tuple) else other, inputs=given)
    for compared in (
        opened(path, PIXELS if channels_last else IMAGE).compare(other),
        first.compare(path),
    ):
        assert not real_faults(compared) and not compared.not_checked
        assert compared.matched >= 7 and compared.error < (0.03 if quantised else 1e-5)
        assert quantised or not compared.has_finding
        assert channels_last == any("channels are on another axis" in x for x in compared.notes)


# The corners move the picture by less than the rounding of int8 weights does.
@pytest.mark.parametrize(
    "name, quantised",
    [*((x, False) for x in FAULTS), *((x, True) for x in FAULTS if x != "corners")],
)
def test_a_fault_is_named_at_its_op_and_line(tmp_path, name, quantised):
    op, code, words = FAULTS[name]
    compared = opened(write_converted(tmp_path, name, quantised=quantised)).compare(source())
    [fault] = real_faults(compared)
    assert compared.has_finding and fault is compared.faults[0]
    assert fault.op == op and code in fault.other_source.code and words in fault.difference


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_with_the_source_first(tmp_path, name):
    op, code, words = FAULTS[name]
    [fault] = (
        Session(Net(), inputs={"image": IMAGE}).compare(write_converted(tmp_path, name)).faults
    )
    assert fault.other_op == op and code in fault.source.code and words in fault.difference


@pytest.mark.parametrize("other", ["onnx", "tflite"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_named_against_another_file(tmp_path, name, other):
    other = exported() if other == "onnx" else write_converted(tmp_path)
    compared = opened(write_converted(tmp_path, name)).compare(other)
    # Against a file, a pad that only one side has is what shows.
    assert {fault.op for fault in compared.faults} <= {FAULTS[name][0], "PAD" * (name == "count")}
    assert compared.has_finding and compared.faults


@pytest.mark.parametrize("names", [("nearest", "slope"), ("count", "corners"), ("epsilon", "same")])
def test_two_faults_are_both_named(tmp_path, names):
    compared = opened(write_converted(tmp_path, *names)).compare(source())
    assert sorted(fault.op for fault in compared.faults) == sorted(FAULTS[x][0] for x in names)
    assert compared.unexplained < 1e-3


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.norm, self.mix = torch.nn.LayerNorm(8), torch.nn.Linear(8, 8)
        torch.nn.init.uniform_(self.norm.weight, 0.5, 1.5)

    def forward(self, x):
        h = self.norm(x)
        return h + self.mix(h).tanh()


def write_block(folder, faults, form):
    """As litert-torch does, it splits the norm up, and folds its weight into the next layer too."""
    weights = {name: value.numpy() for name, value in Block().state_dict().items()}
    net, body, whole, column = Subgraph(), Subgraph("norm"), (24, 8), (24, 1)

    def normalised(graph, x):
        mean = graph.op("MEAN", [x, np.int32([1])], Out("mean", column), keep_dims=True)
        gaps = graph.op("SQUARED_DIFFERENCE", [x, mean], Out("gaps", whole))
        y = graph.op("MEAN", [gaps, np.int32([1])], Out("variance", column), keep_dims=True)
        epsilon = np.float32([0.1 if "epsilon" in faults else 1e-5])
        y = graph.op("ADD", [y, epsilon], Out("guarded", column))
        y = graph.op("RSQRT", [y], Out("factor", column))
        return graph.op(
            "MUL", [graph.op("SUB", [x, mean], Out("centred", whole)), y], Out("z", whole)
        )

    def stored(array, name):
        if form != "float16":
            return array
        return net.op("DEQUANTIZE", [array.astype("float16")], Out(name, array.shape))

    x = net.input("x", whole)
    if form == "composite":
        body.returning(normalised(body, body.input("given", whole)))
        z = net.op(
            "STABLEHLO_COMPOSITE",
            [x],
            Out("z", whole),
            name="odml.norm",
            decomposition_subgraph_index=1,
        )
    else:
        z = normalised(net, x)
    h = net.op("MUL", [z, stored(weights["norm.weight"], "gamma")], Out("h", whole))
    matrix = weights["mix.weight"].T if "transpose" in faults else weights["mix.weight"]
    operands = [z, stored(matrix * weights["norm.weight"], "matrix"), weights["mix.bias"]]
    y = net.op("TANH", [net.op("FULLY_CONNECTED", operands, Out("mixed", whole))], Out("t", whole))
    net.returning(net.op("ADD", [h, y], Out("y", whole)))
    return write_tflite(folder / "block.tflite", net, *[body] * (form == "composite"))


@pytest.mark.parametrize("form", ["plain", "composite", "float16"])
@pytest.mark.parametrize("faults", [(), ("epsilon",), ("transpose",), ("epsilon", "transpose")])
def test_faults_around_a_norm_that_is_folded_into_the_next_layer(tmp_path, faults, form):
    session = Session(write_block(tmp_path, faults, form), inputs={"x": IMAGE.reshape(24, 8)})
    compared = session.compare(Block())
    norm = "STABLEHLO_COMPOSITE" if form == "composite" else "ADD"
    places = {"epsilon": (norm, "norm"), "transpose": ("FULLY_CONNECTED", "mix")}
    assert sorted((x.op, x.other_module) for x in compared.faults) == sorted(
        map(places.get, faults)
    )
    assert compared.has_finding == bool(faults) and all(x.share for x in compared.faults)


def changed(name, factor=1, zero_point=None):
    return lambda scales: {
        name: (scales[name][0] * factor, scales[name][1] if zero_point is None else zero_point)
    }


def narrow_input(scales):
    return dict.fromkeys(["image", "nhwc"], (scales["image"][0] / 4, scales["image"][1]))


@pytest.mark.parametrize("other", ["module", "tflite"])
@pytest.mark.parametrize(
    "faults, rescaled, node, words",
    [
        ((), changed("down", 0.25), "CONV_2D_6", "saturates"),
        ((), changed("down", zero_point=110), "CONV_2D_6", "saturates"),
        ((), changed("leaky", 60), "LEAKY_RELU_7", "too coarse"),
        ((), changed("nearest", 1.5), "RESIZE_NEAREST_NEIGHBOR_2", "works on the codes"),
        ((), narrow_input, "TRANSPOSE_0", "the input image saturates"),
        (("weight scale",), None, "CONV_2D_6", r"(2|1.99|2.0)\d* times"),
    ],
)
def test_a_wrong_scale_is_named(tmp_path, faults, rescaled, node, words, other):
    path = write_converted(tmp_path, *faults, quantised=True, rescaled=rescaled)
    compared = opened(path).compare(source() if other == "module" else write_converted(tmp_path))
    assert compared.faults[0].node == node and re.search(words, compared.faults[0].difference)


def test_lost_scores_are_named_and_keeping_the_ops_in_float_mends_them(tmp_path):
    floats = write_detector(tmp_path, quantised=False)
    compared = opened(write_detector(tmp_path), PIXELS).compare(floats, sort="impact")
    assert compared.faults[0].op == "CONCATENATION" and "one scale" in compared.faults[0].difference
    kept = compared.keep_in_float
    assert [op.rpartition("_")[0] for op in kept.ops] == ["CONCATENATION"]
    assert [(rule["regex"], rule["operation"]) for rule in kept.recipe] == [
        ("^y;$", "*"),
        (".*", "OUTPUT"),
    ]
    right = run_on_litert(floats, {"image": PIXELS})["y"]
    gaps = error_on_litert(write_detector(tmp_path, joins_in_float=True), right)
    assert kept.error == pytest.approx(np.linalg.norm(gaps) / np.linalg.norm(right), rel=0.05)
    assert kept.error_before > 0.9 and abs(gaps[..., 4:]).max() < 0.05


def test_the_ops_in_float_reach_the_error_that_is_asked_for(tmp_path):
    session = opened(write_converted(tmp_path, quantised=True))
    few = session.compare(source(), sort="impact", top=1).keep_in_float
    many = session.compare(source(), sort="impact", error=1e-4).keep_in_float
    assert set(few.ops) < set(many.ops) and many.error < 1e-4 < few.error < few.error_before
    assert many.weights == 1


def test_the_command_prints_rules_that_are_json(tmp_path):
    np.save(tmp_path / "image.npy", PIXELS)
    files = write_detector(tmp_path), write_detector(tmp_path, quantised=False)
    done = graphdbg("compare", *files, "-i", tmp_path / "image.npy", "--sort", "impact")
    rules = json.loads(f"[{done.out.partition('recipe:')[2]}]")
    assert done.code == 1 and [rule["algorithm_key"] for rule in rules] == ["no_quantize"] * 2


def test_an_edit_applies_to_a_quantised_side(tmp_path):
    session = opened(write_converted(tmp_path, quantised=True))
    session.until("LEAKY_RELU_7")
    session.set("down = down * 0")
    [fault] = real_faults(session.compare(write_converted(tmp_path)))
    assert fault.op == "LEAKY_RELU" and "edited" in fault.difference


def test_saved_floats_are_compared_with_the_numbers_that_codes_stand_for(tmp_path):
    np.savez(tmp_path / "right.npz", y=Net()(torch.from_numpy(IMAGE)).detach())
    compared = opened(write_converted(tmp_path, quantised=True)).compare(tmp_path / "right.npz")
    assert 0 < compared.error < 0.03 and not real_faults(compared)


def write_masked(folder, quantised):
    """ai-edge-quantizer leaves -inf out of a range, and so gives the mask one of nearly nothing."""

    def out(name, scale, zero_point=0):
        return Out(name, (1, 8), "int8", scale, zero_point) if quantised else Out(name, (1, 8))

    net = Subgraph()
    x = net.input("x", (1, 8), *(("int8", 0.05) if quantised else ()))
    choices = [np.float32([0]), np.float32([-np.inf])]
    if quantised:
        choices = [net.weight(np.int8([-128]), name, 4e-12, -128) for name in ("keep", "hide")]
    mask = net.op(
        "SELECT_V2", [net.input("real", (1, 8), "bool"), *choices], out("mask", 4e-12, -128)
    )
    scores = net.op("ADD", [x, mask], out("scores", 0.25))
    y = net.op("SOFTMAX", [scores], out("y", 1 / 256, -128), beta=1.0)
    return write_tflite(folder / f"masked_{quantised}.tflite", net.returning(y))


@pytest.mark.parametrize("mask", [None, "real"])
def test_a_lost_mask_is_named(tmp_path, mask):
    given = {"x": IMAGE[0, 0, :1], "real": np.arange(8)[None] < 5}
    session = Session(write_masked(tmp_path, True), inputs=given)
    fault = session.compare(write_masked(tmp_path, False), mask=mask).faults[0]
    assert fault.op == "SELECT_V2" and "mask is lost" in fault.difference
    assert session.diagnose().findings[0].op == "SELECT_V2"


@pytest.mark.parametrize("has_inputs", [False, True])
def test_diagnose_names_lost_scores_alone_and_its_cures_work(tmp_path, has_inputs):
    def findings(**options):
        given = {"image": PIXELS} if has_inputs else ()
        return Session(write_detector(tmp_path, **options), inputs=given).diagnose().findings

    [found] = findings()
    assert found.op == "CONCATENATION" and "y[:, :, :, 4:7] is lost" in found.message
    assert "one range" in found.cure and not findings(largest_box=1.0)
    assert "in float" in found.cure and not findings(joins_in_float=True)


@pytest.mark.parametrize("quantised", [False, True])
def test_diagnose_finds_nothing_in_a_healthy_file(tmp_path, quantised):
    assert not opened(write_converted(tmp_path, quantised=quantised)).diagnose().findings


def test_diagnose_and_report_take_another_side(tmp_path):
    session = opened(write_converted(tmp_path, "nearest", quantised=True))
    assert session.diagnose(source()).findings[0].op == "RESIZE_NEAREST_NEIGHBOR"
    session.report(page := tmp_path / "page.html", against=write_converted(tmp_path))
    assert "half_pixel_centers" in page.read_text(encoding="utf-8")
