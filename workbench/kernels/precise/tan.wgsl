// tan(x). x is reduced to t quarter turns, and one polynomial gives g = t cot(t pi/2).
// The result is t / g in even quadrants, and -g / t in odd ones.
// Over all of float32, the largest error is 0.514 ULP, at -0x1.892172p+31.

fn tan_bits(x: u32) -> u32 {
    let angle = reduced(decode(x));
    let is_odd = (angle.quadrant & 1u) != 0u;
    let g = Real(max(cotangent_polynomial(angle.twice_squared), 0x80000000u), -1);
    let value = encode(over(either(angle.t, g, is_odd), either(g, angle.t, is_odd)));
    let sign_bit = (x & SIGN) ^ select(0u, SIGN, is_odd != angle.falls_short);
    return select(value | sign_bit, NOT_A_NUMBER, magnitude_of(x) >= INFINITE);
}
