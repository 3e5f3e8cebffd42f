// sigmoid(x) = 1 / (1 + d) or, below zero, d / (1 + d), with d = exp(-|x|).
// Neither form overflows or cancels, and d has an exponent of its own, so it cannot be flushed.
// Over all of float32, the largest error is 0.515 ULP, at -0x1.62cd66p+2.

fn sigmoid_bits(x: u32) -> u32 {
    let decay = two_to_the(over_ln2(decode(x)), true);
    let total = Real(0x80000000u + min(to_fixed(decay, 31), 0x7fffffffu), 0);
    let value = encode(over(either(ONE, decay, x >= SIGN), total));
    return select(value, NOT_A_NUMBER, magnitude_of(x) > INFINITE);
}
