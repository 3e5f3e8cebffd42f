// exp(x) = 2^z, with z = x log2(e) formed in 64 bits. The whole part of z is the exponent, and a
// polynomial in its fraction gives the significand.
// Over all of float32, the largest error is 0.518 ULP, at 0x1.6119c8p-1.

fn exp_bits(x: u32) -> u32 {
    let value = encode(two_to_the(over_ln2(decode(x)), x >= SIGN));
    return select(value, NOT_A_NUMBER, magnitude_of(x) > INFINITE);
}
