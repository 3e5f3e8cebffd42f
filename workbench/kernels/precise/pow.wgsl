// pow(x, y) = 2^(y log2|x|), with the signs and special values of C. The exponent may reach 150,
// which magnifies the logarithm's error, so that is kept to 36 bits.
// The largest float32 error that searches found is 0.530 ULP, at 0x1.6992c4p+0, 0x1.f9dfe4p+7.

fn pow_bits(x: u32, y: u32) -> u32 {
    let base = magnitude_of(x);
    let power = decode(y);
    let shrinks = (base < UNITY) != (y >= SIGN);
    let z = long_product(binary_logarithm(decode(x)), lengthened(power));
    let is_extreme = (base == 0u) | (base == INFINITE);
    var value = select(encode(two_to_the(z, shrinks)), select(INFINITE, 0u, shrinks), is_extreme);
    let from_units = power.m << u32(clamp(power.e, 0, 31)); // the bits of y from its units down
    let is_whole = (power.e >= 0) & ((from_units << 1u) == 0u);
    value |= select(0u, x & SIGN, is_whole & (from_units != 0u));
    let is_complex = (x >= SIGN) & !is_whole & !is_extreme;
    value = select(value, NOT_A_NUMBER, is_complex | (max(base, magnitude_of(y)) > INFINITE));
    return select(value, UNITY, (x == UNITY) | (magnitude_of(y) == 0u));
}
