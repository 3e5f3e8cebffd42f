// cos(x), as the sine of |x| + pi/2. The quarter turn is added after the reduction, so exactly.
// Over all of float32, the largest error is 0.511 ULP, at -0x1.10fe32p+102.

fn cos_bits(x: u32) -> u32 {
    return shifted_sine(x, 1u);
}
