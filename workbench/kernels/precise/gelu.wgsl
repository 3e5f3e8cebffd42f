// gelu(x) = x (1 - q) or, below zero, x q, where q is the normal distribution's tail beyond |x|.
// q = exp(-x^2 / 2) t p(1 - t), with t = 3 / (|x| + 3), so nothing cancels as in 1 + erf.
// Over all of float32, the largest error is 0.591 ULP, at -0x1.8ac614p+3.

fn gelu_bits(x: u32) -> u32 {
    let size = decode(x);
    let bell = two_to_the(long_product(over_ln2(size), Long(size.m, 0u, size.e - 1)), true);
    let places = 29 - max(size.e, 1); // as many as |x| + 3 has room for
    let total = normalised(to_fixed(size, places) + (3u << (u32(places) & 31u)), 31 - places);
    let t = over(Real(0xc0000000u, 1), total);
    let mills = normalised(mills_polynomial(0u - (to_fixed(t, 31) << 1u)), 0);
    // For a tiny x, q is just under 1/2. That decides the ties which halving a subnormal makes.
    let tail = either(times(times(bell, t), mills), Real(0xfffffffeu, -2), size.e < -30);
    let weight = either(topped_up(0u - max(to_fixed(tail, 32), 1u), -1), tail, x >= SIGN);
    // From 16 on, x q is below half of the smallest subnormal.
    let value = select(encode(times(size, weight)) | (x & SIGN), min(x, SIGN), size.e > 3);
    return select(value, NOT_A_NUMBER, magnitude_of(x) > INFINITE);
}
