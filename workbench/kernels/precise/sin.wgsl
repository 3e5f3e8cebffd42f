// sin(x). x is reduced to t quarter turns, and the quadrant picks the coefficients of one
// polynomial: those of sin(t pi/2) / t, or of cos(t pi/2).
// Over all of float32, the largest error is 0.511 ULP, at -0x1.e05066p+99.

fn sin_bits(x: u32) -> u32 {
    return shifted_sine(x, 0u) ^ (x & SIGN);
}
