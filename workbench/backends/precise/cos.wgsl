// cos(x), as the sine of |x| + pi/2. The quarter turn is added after the reduction, so exactly.

fn cos_bits(x: u32) -> u32 {
    return shifted_sine(x, 1u);
}
