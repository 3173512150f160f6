"""Models that onnxruntime refuses, each with the change that `validate` advises for it."""

from typing import NamedTuple

import onnx


class Invalid(NamedTuple):
    """`cure` holds pairs of old and new text, which do to the model what `advice` says."""

    graph: str
    node: str | None
    advice: str
    cure: tuple[str, ...]
    opset: int = 18
    ir_version: int = 10

    def model(self, cured=False):
        imports = f'"": {self.opset}, "local": 1, "com.microsoft": 1'
        text = f"<ir_version: {self.ir_version}, opset_import: [{imports}]>\n{self.graph}"
        for old, new in zip(self.cure[::2], self.cure[1::2]) if cured else ():
            assert old in text
            text = text.replace(old, new)
        return onnx.parser.parse_model(text)


def opset(old, new):
    return f'"": {old}', f'"": {new}'


def in_branch(nodes):
    return f"""g (bool c, float[3] x) => (float[3] y) {{
        [pick] y = If (c) <
            then_branch = t () => (float[3] a) {{ {nodes} }},
            else_branch = e () => (float[3] b) {{ b = Neg (x) }}>
    }}"""


def in_loop(nodes, carried="float[3] v", result="float[3] w"):
    return f"""g (int64 n, float[3] x) => (float[3] y) {{
        [loop] y = Loop (n, "", x) <body = b (int64 i, bool c, {carried}) => (bool d, {result}) {{
            d = Identity (c)
            {nodes}
        }}>
    }}"""


def in_function(nodes, dtype="float", version=18):
    return f"""g ({dtype}[3] x) => ({dtype}[3] y) {{ [call] y = local.F (x) }}
        <domain: "local", opset_import: ["": {version}]> F (a) => (b) {{ {nodes} }}"""


RELU = "g (float[3] x) => (float[3] y) { y = Relu (x) }"
STALE_CAST = """g (int64[3] n) => (float16[3] y) <float16[3] h> {
    [cast] h = Cast <to = 1> (n)
    [squash] t = Tanh (h)
    [finish] y = Neg (t)
}"""

INVALID = {
    "stale cast": Invalid(STALE_CAST, "cast", "make the node give float16", ("to = 1", "to = 10")),
    "stale output": Invalid(
        "g (float[3] x) => (int64[3] y) { [less] y = Less (x, x) }",
        "less",
        "y is declared int64, but Less gives bool; make the node give int64, or declare bool",
        ("int64[3] y", "bool[3] y"),
    ),
    "stale weight": Invalid(
        "g (float16[1] w) => (float[1] y) <float[1] w = {1}> { y = Neg (w) }",
        None,
        "the weight w is declared float16, but its data is float32",
        ("float16[1] w", "float[1] w"),
    ),
    "stale in a branch": Invalid(
        in_branch("[cast] a = Cast <to = 11> (x)"), "cast", "give float32", ("to = 11", "to = 1")
    ),
    "stale after a function": Invalid(
        in_function("b = Cast <to = 7> (a)"), "call", "give float32", ("to = 7", "to = 1")
    ),
    "stale loop input": Invalid(
        in_loop("w = Identity (x)", carried="float16[3] v"),
        "loop",
        "declare float32",
        ("float16[3] v", "float[3] v"),
    ),
    "carried value changes type": Invalid(
        in_loop("w = Cast <to = 11> (v)", result="double[3] w"),
        "loop",
        "the next iteration needs float32; cast it",
        ("to = 11", "to = 1", "double[3] w", "float[3] w"),
    ),
    "branches differ": Invalid(
        in_branch("a = Cast <to = 7> (x)").replace("float[3] a", "int64[3] a"),
        "pick",
        "then_branch gives int64 and else_branch gives float32; cast one",
        ("to = 7", "to = 1", "int64[3] a", "float[3] a"),
    ),
    "branch gives too much": Invalid(
        in_branch("a = Abs (x) z = Abs (x)").replace("float[3] a", "float[3] a, float[3] z"),
        "pick",
        "its then_branch must give 1 output, not 2",
        (", float[3] z", ""),
    ),
    "float condition": Invalid(
        in_branch("a = Relu (x)").replace("bool c", "float c"),
        "pick",
        "c is float32, but input 0 (cond) of If must be bool; cast it",
        ("[pick] y = If (c)", "k = Cast <to = 9> (c) y = If (k)"),
    ),
    "mixed operands": Invalid(
        "g (float[3] x, float16[3] h) => (float[3] y) { [add] y = Add (x, h) }",
        "add",
        "x is float32 and h is float16, but Add needs them alike; cast one",
        ("[add] y = Add (x, h)", "f = Cast <to = 1> (h) y = Add (x, f)"),
    ),
    "mixed pieces": Invalid(
        "g (int64[1] a, int32[1] b) => (int64[3] y) { [cat] y = Concat <axis = 0> (a, a, b) }",
        "cat",
        "a is int64 and b is int32",
        ("int32", "int64"),
    ),
    "dtype newer than the opset": Invalid(
        "g (int32[3] x) => (int32[3] y) { [relu] y = Relu (x) }",
        "relu",
        "export with opset 14 or later",
        opset(13, 14),
        13,
    ),
    "function newer than its model": Invalid(
        in_function("[act] b = Gelu (a)", version=20),
        "act",
        "opset 20 or later, or write it with other ops (onnxruntime runs a function at the model's",
        opset(18, 20),
    ),
    "function from the future": Invalid(
        in_function("b = Neg (a)", version=99), None, "in the function F is 99", opset(99, 18)
    ),
    "dtype in a loop": Invalid(
        in_loop("[scale] w = Mul (v, i)"),
        "scale",
        "cast one",
        ("[scale] w = Mul (v, i)", "f = Cast <to = 1> (i) w = Mul (v, f)"),
    ),
    "dtype in a function": Invalid(
        in_function("[root] b = Sqrt (a)", "int32"), "root", "must be float32", ("int32", "float")
    ),
    "dtype of a vendor's op": Invalid(
        "g (int32[3] x) => (int32[3] y) { [act] y = com.microsoft.FastGelu (x) }",
        "act",
        "must be float32",
        ("int32", "float"),
    ),
    "op newer than the opset": Invalid(
        RELU.replace("y = Relu", "[act] y = Gelu"), "act", "opset 20 or later", opset(13, 20), 13
    ),
    "new op in a branch": Invalid(
        in_branch("[act] a = Mish (x)"), "act", "opset 18 or later", opset(17, 18), 17
    ),
    "new op in a function": Invalid(
        in_function("[act] b = Gelu (a)"), "act", "opset 20 or later", opset(18, 20)
    ),
    "withdrawn op": Invalid(
        "g (float[3] x, int64[3] i) => (float[3] y) { [put] y = Scatter (x, i, x) }",
        "put",
        "withdrawn in opset 11; use the op that replaced it, or export with opset 10",
        opset(18, 10),
    ),
    "misspelt op": Invalid(
        RELU.replace("y = Relu", "[act] y = ReLU"), "act", "did you mean Relu", ("ReLU", "Relu")
    ),
    "op without its domain": Invalid(
        RELU.replace("y = Relu", "[act] y = FastGelu"),
        "act",
        "its domain is com.microsoft",
        ("FastGelu", "com.microsoft.FastGelu"),
    ),
    "private op": Invalid(
        RELU.replace("y = Relu", "[act] y = local.Swirl"),
        "act",
        "define it as a function",
        ("}", '} <domain: "local", opset_import: ["": 18]> Swirl (a) => (b) { b = Neg (a) }'),
    ),
    "attribute newer than the opset": Invalid(
        "g (float[4] x) => (float[2] y, float[2] z) { [cut] y, z = Split <num_outputs = 2> (x) }",
        "cut",
        "remove it, or export with opset 18 or later",
        opset(17, 18),
        17,
    ),
    "attribute that became an input": Invalid(
        "g (float[3] x) => (float[1] y) { [mean] y = ReduceMean <axes = [0]> (x) }",
        "mean",
        "no attribute axes; give it as input 1",
        ("[mean] y =", "a = Constant <value_ints = [0]> () y =", "<axes = [0]> (x)", "(x, a)"),
    ),
    "input that is still an attribute": Invalid(
        "g (float[3] x) => (float[1] y) <int64[1] a = {0}> { [mean] y = ReduceMean (x, a) }",
        "mean",
        "takes 1 input, not 2; give axes by attribute, or export with opset 18",
        ("(x, a)", "<axes = [0]> (x)"),
        17,
    ),
    "attribute of the wrong kind": Invalid(
        in_loop("[leak] w = LeakyRelu <alpha: int = 1> (v)"),
        "leak",
        "alpha must be float, not int",
        ("int = 1", "float = 1.0"),
    ),
    "missing attribute": Invalid(
        in_function("[cat] b = Concat (a)"),
        "cat",
        "needs the attribute axis",
        ("Concat", "Concat <axis = 0>"),
    ),
    "missing input": Invalid(
        "g (float[3] x) => (float[3] y) { [add] y = Add (x) }",
        "add",
        "needs input 1 (B)",
        ("Add (x)", "Add (x, x)"),
    ),
    "value that the kernel refuses": Invalid(
        in_branch('[pad] a = Pad <mode = "mirror"> (x, p)').replace(
            "(float[3] y)", "(float[3] y) <int64[2] p = {0, 0}>"
        ),
        "pad",
        "'mode' attribute",
        ("mirror", "reflect"),
    ),
    "shapes that do not fit": Invalid(
        "g (float[2,3] x) => (float[2,?] y) { [mul] y = MatMul (x, x) }",
        "mul",
        "x is [2, 3]",
        ("float[2,3]", "float[2,2]"),
    ),
    "future IR version": Invalid(
        RELU, None, "set ir_version to", ("ir_version: 99", "ir_version: 10"), ir_version=99
    ),
    "future opset": Invalid(RELU, None, "so set it to", opset(99, 18), 99),
    "repeated name": Invalid(
        "g (float[3] x) => (float[3] y) { [n] a = Relu (x) [n] y = Neg (a) }",
        "n",
        "rename one",
        ("[n] y", "[m] y"),
    ),
    "no kernel": Invalid(
        "g (double[1,1,3] x, double[1,1,2] w) => (double[1,1,2] y) { [conv] y = Conv (x, w) }",
        "conv",
        "no CPU kernel for Conv on float64; make x and w float32",
        ("double", "float"),
    ),
    "no kernel in a loop": Invalid(
        in_loop("d64 = Cast <to = 11> (v) [tan] t = Tan (d64) w = Cast <to = 1> (t)"),
        "tan",
        "make d64 float32",
        ("to = 11", "to = 1"),
    ),
    "no kernel in a function": Invalid(
        in_function("[add] b = Add (a, a)", "bfloat16"), "add", "a float32", ("bfloat16", "float")
    ),
    "no kernel at an old opset": Invalid(
        "g (float[3] x) => (float[3] y) { [add] y = Add (x, x) }",
        "add",
        "at opset 6; export with opset 7",
        opset(6, 7),
        6,
    ),
}
