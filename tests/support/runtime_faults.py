"""Small models that onnxruntime gets wrong. The nodes to blame are named `bad...`."""

from support.models import parse

WRONG_PRODUCT = parse(
    """g (float[4, 4] x, float[4] v) => (float[4] y) {
        [first] a = Sin(x)
        [bad_flip] b = Transpose<perm=[1, 0]>(a)
        [aside] w = Abs(v)
        [bad_product] c = MatMul(b, w)
        [last] y = Add(c, w)
    }"""
)
MERGED_QUANTISERS = parse(
    """g (float[20] x) => (float[20] y) <float wide = {0.7}, float fine = {0.02}, uint8 z = {128}> {
        [first] a = Sin(x)
        [bad_q1] b = QuantizeLinear(a, wide, z)
        [bad_d1] c = DequantizeLinear(b, wide, z)
        [bad_q2] d = QuantizeLinear(c, fine, z)
        [bad_d2] e = DequantizeLinear(d, fine, z)
        [last] y = Cos(e)
    }"""
)
# It does not load, through two of the rewrite rules that onnxruntime does not log.
LOST_TENSOR = parse(
    """g (float[5] x) => (float[5] y) <float p = {1}, float q = {1}> {
        [first] a = Sin(x)
        [bad_cast] b = Cast<to=1>(a)
        [bad_ratio] c = Div(p, q)
        [bad_scale] d = Mul(b, c)
        [last] y = Cos(d)
    }"""
)
# With the first fusion off, a second one takes the pattern.
TWO_FUSIONS = parse(
    """g (float[4, 4] x) => (float[4, 4] y)
    <float two = {2}, float eps = {1e-5}, float[4] w = {1, 2, 3, 4}, float[4] b = {0, 1, 0, 1}> {
        [first] a = Sin(x)
        [bad_mean] m = ReduceMean<axes=[-1], keepdims=0>(a)
        [bad_centre] c = Sub(a, m)
        [bad_square] s = Pow(c, two)
        [bad_variance] v = ReduceMean<axes=[-1], keepdims=0>(s)
        [bad_eps] e = Add(v, eps)
        [bad_root] r = Sqrt(e)
        [bad_divide] n = Div(c, r)
        [bad_scale] k = Mul(n, w)
        [bad_shift] o = Add(k, b)
        [last] y = Cos(o)
    }""",
    17,
)
IN_A_BRANCH = parse(
    """g (float[4, 4] x, float[4] v) => (float[4] y) {
        [first] a = Sin(x)
        [sum] s = ReduceSumSquare<keepdims=0>(v)
        [test] go = Cast<to=9>(s)
        [bad_if] c = If(go) <
            then_branch = t () => (float[4] r) {
                [inner] i = Abs(a)
                [bad_flip] b = Transpose<perm=[1, 0]>(i)
                [bad_product] r = MatMul(b, v)
            },
            else_branch = e () => (float[4] n) { [other] n = Neg(v) }>
        [last] y = Cos(c)
    }"""
)
# onnxruntime takes the omitted outputs for training mode, and writes through null pointers.
CRASHING = parse(
    """g (float[1, 1, 2, 2] x, float[1] s) => (float[1, 1, 2, 2] y) {
        [before] h = Neg(x)
        [bad_norm] y, "", "", "", "" = BatchNormalization(h, s, s, s, s)
    }""",
    11,
)
