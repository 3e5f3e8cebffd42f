// What the kernels built on 2^z and log2(x) share.

// z with its whole part in `high` and its fraction in `low`. From 2^15 on, any large z will do.
fn whole_and_fraction(z: Long) -> Long {
    return aligned(Long(z.high, z.low, min(z.e, 15)), 31);
}

// 2^z or 2^-z. It is exact at whole numbers.
fn two_to_the(z: Long, is_negative: bool) -> Real {
    let parts = negated(whole_and_fraction(z), is_negative);
    let growth = mul_high(parts.low, exp2_polynomial(parts.low));
    return Real(0x80000000u + min(growth, 0x7fffffffu), i32(parts.high));
}

fn over_ln2(x: Real) -> Long {
    return long_product(lengthened(x), LOG2_E);
}

// |log2(x)| to 36 bits. With x = 2^k m and m within sqrt(2) of 1, log2(m) is an odd series in
// s = (m - 1) / (m + 1). Its first term needs a long product; the others are 1% of it.
fn binary_logarithm(x: Real) -> Long {
    let is_halved = x.m > SQRT_2;
    let k = x.e + i32(is_halved);
    let m = x.m >> 1u;
    let one = select(0x40000000u, 0x80000000u, is_halved);
    let s = long_quotient(normalised(max(m, one) - min(m, one), 0), Real(m + one, 0));
    let four_s = to_fixed(topped_up(s.high, s.e), 34);
    let u = mul_high(four_s, four_s);
    let rest = mul_high(u, log2_polynomial(u)); // Q36, of the factor 2 log2(e) + rest
    let factor = plus_low(Long(LOG2_E.high + (rest >> 6u), LOG2_E.low, 1), rest << 26u);
    let fraction = long_product(s, factor);
    // Unless k is 0, the sum is formed in Q56.
    let signs_differ = select(-k, k, is_halved) > 0;
    var total = negated(aligned(fraction, select(7, fraction.e, k == 0)), signs_differ);
    total.high += u32(abs(k)) << 24u;
    return long_normalised(total);
}
