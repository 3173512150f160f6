/* exp, tanh and erf, each to within two units in the last place.
 *
 * The series of tanh and erf are least-squares fits at Chebyshev points of their intervals. */

/* Highest power first. */
#define POLYNOMIAL(x, series) polynomial(x, series, sizeof(series) / sizeof(float))

INLINE Floats polynomial(Floats x, const float *series, int count) {
    Floats sum = splat(series[0]);
    UNROLLED for (int at = 1; at < count; at++) sum = multiply_add(sum, x, splat(series[at]));
    return sum;
}

INLINE Floats power_of_two(Ints exponent) { return (Floats)((exponent + 127) << 23); }

/* exp(x) = 2^n exp(rest), where n is the whole number nearest to x / ln 2. */
INLINE Floats exponential(Floats x) {
    static const float taylor[] = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, .5f, 1, 1};
    const float ln2_head = 0x1.62e4p-1f, ln2_tail = 0x1.7f7d1cp-20f, log2_e = 0x1.715476p0f;
    const Floats rounder = splat(0x1.8p23f); /* Floats this large are whole numbers. */
    /* Masks are common, and a product that underflows is slow, so they are set aside. */
    Ints vanishes = x < splat(-104);
    x = smaller(splat(89), choose(vanishes, splat(0), x));
    Floats shifted = multiply_add(x, splat(log2_e), rounder), n = shifted - rounder;
    Floats rest = multiply_add(n, splat(-ln2_tail), multiply_add(n, splat(-ln2_head), x));
    /* In two factors, since 2^n itself may be out of range. */
    Ints whole = (Ints)shifted - (Ints)rounder, half = whole >> 1;
    Floats result = POLYNOMIAL(rest, taylor) * power_of_two(half) * power_of_two(whole - half);
    return choose(vanishes, splat(0), result);
}

INLINE Floats hyperbolic_tangent(Floats x) {
    /* (tanh(x) / x - 1) / x^2 in powers of x^2, up to x = 0.625. */
    static const float series[] = {
        0.00229573459f, -0.00834687334f, 0.0217699222f, -0.0539593995f, 0.133333042f,
        -0.333333343f};
    Floats size = smaller(splat(10), magnitude(x)), square = size * size;
    Floats near = multiply_add(size * square, POLYNOMIAL(square, series), size);
    Floats far = 1.f - 2.f / (exponential(size + size) + 1.f);
    return with_sign_of(x, choose(size < splat(0.625f), near, far));
}

/* log(1 - erf(|x|)), from |x| = 1 up to 4, where erf rounds to 1. */
INLINE Floats log_of_erf_rest(Floats x) {
    /* In powers of x - 1. */
    static const float series[] = {
        -1.95854263e-05f, 0.000278633583f, -0.00199137023f, 0.0100285392f, -0.0415560901f,
        -0.843108416f, -2.63896751f, -1.84960556f};
    return POLYNOMIAL(smaller(splat(4), magnitude(x)) - 1.f, series);
}

/* `rest` is the exponential of that. */
INLINE Floats error_function(Floats x, Floats rest) {
    /* erf(x) / x - 1 in powers of x^2, up to x = 1. */
    static const float series[] = {
        7.88225516e-05f, -0.000801878225f, 0.00518930377f, -0.0268543251f, 0.112835974f,
        -0.37612626f, 0.128379166f};
    Floats size = smaller(splat(4), magnitude(x));
    Floats near = multiply_add(size, POLYNOMIAL(size * size, series), size);
    return with_sign_of(x, choose(size < splat(1), near, 1.f - rest));
}
