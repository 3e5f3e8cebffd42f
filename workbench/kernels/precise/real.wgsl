// Arithmetic with 32-bit significands, in integers, which no compiler may round or flush.
// "Qn" is an integer that stands for itself over 2^n. No shift count reaches 32.

const INFINITE = u32(2 * BIAS + 1) << FRACTION_BITS;
const NOT_A_NUMBER = INFINITE | (1u << (FRACTION_BITS - 1u));
const UNITY = u32(BIAS) << FRACTION_BITS;

// A magnitude: m / 2^31 * 2^e, with the top bit of m set.
struct Real {
    m: u32,
    e: i32,
}

const ONE = Real(0x80000000u, 0);

fn magnitude_of(bits: u32) -> u32 {
    return bits & (SIGN - 1u);
}

fn normalised(m: u32, e: i32) -> Real {
    let zeros = countLeadingZeros(m | 1u);
    return Real(m << zeros, e - i32(zeros));
}

// The magnitude of a float. Zero has m = 0, and infinity reads as the first power of two too large.
fn decode(bits: u32) -> Real {
    let biased = max(magnitude_of(bits) >> FRACTION_BITS, 1u);
    let significand = magnitude_of(bits) - ((biased - 1u) << FRACTION_BITS);
    return normalised(significand << (31u - FRACTION_BITS), i32(biased) - BIAS);
}

// The bits of the nearest float, ties to even. A carry out of the fraction raises the exponent.
fn encode(x: Real) -> u32 {
    let biased = min(x.e + BIAS, 2 * BIAS + 1);
    let dropped = 30u - FRACTION_BITS + u32(max(1 - biased, 0));
    let shift = min(dropped, 31u);
    let halves = select(x.m >> shift, 0u, dropped > 31u);
    let breaks_tie = u32((halves << shift) != x.m) | ((halves >> 1u) & 1u);
    let significand = (halves + breaks_tie) >> 1u;
    return min((u32(max(biased - 1, 0)) << FRACTION_BITS) + significand, INFINITE);
}

fn either(if_false: Real, if_true: Real, condition: bool) -> Real {
    return Real(select(if_false.m, if_true.m, condition), select(if_false.e, if_true.e, condition));
}

// x in Qn, truncated. It must fit.
fn to_fixed(x: Real, n: i32) -> u32 {
    let shift = u32(31 - n - x.e);
    return select(x.m >> (shift & 31u), 0u, shift > 31u);
}

// a * b / 2^32, to nearest. WGSL has no high product, so it is made of 16-bit halves.
fn mul_high(a: u32, b: u32) -> u32 {
    let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu) + 0x8000u;
    return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}

fn mul_signed(a: i32, b: u32) -> i32 {
    return i32(mul_high(u32(a), b) - select(0u, b, a < 0));
}

// As `normalised`, for an m that is at most one bit short.
fn topped_up(m: u32, e: i32) -> Real {
    return either(Real(m, e), Real(m << 1u, e - 1), m < 0x80000000u);
}

fn times(a: Real, b: Real) -> Real {
    return topped_up(mul_high(a.m, b.m), a.e + b.e + 1);
}

fn over(a: Real, b: Real) -> Real {
    let ratio = long_quotient(a, b);
    return topped_up(ratio.high + (ratio.low >> 31u), ratio.e);
}
