// erf(x). Below 1 it is x times a polynomial in x^2, which keeps the relative error small.
// [1, 2) and [2, 4) each have a polynomial in the fraction of x. From 4 on it rounds to 1.
// Over all of float32, the largest error is 0.557 ULP, at -0x1.fb5a1p+0.

fn erf_bits(x: u32) -> u32 {
    let size = decode(x);
    let is_small = size.e < 0;
    let square = to_fixed(Real(mul_high(size.m, size.m), 2 * size.e + 1), 32);
    let u = select(size.m << 1u, square, is_small);
    let factor = topped_up(erf_polynomial(u, u32(max(size.e + 1, 0))) << 1u, 0);
    let value = select(encode(times(either(ONE, size, is_small), factor)), UNITY, size.e > 1);
    return select(value | (x & SIGN), NOT_A_NUMBER, magnitude_of(x) > INFINITE);
}
