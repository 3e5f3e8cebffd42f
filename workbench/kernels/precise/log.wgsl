// log(x) = log2(x) log(2). The series for log2 is in (m - 1) / (m + 1), where m - 1 is exact, so
// the relative error stays small next to 1.
// Over all of float32, the largest error is 0.509 ULP, at 0x1.9f7cf2p+65.

fn log_bits(x: u32) -> u32 {
    let logarithm = binary_logarithm(decode(x));
    var value = encode(times(Real(logarithm.high, logarithm.e), LN_2));
    value = select(value | select(0u, SIGN, x < UNITY), 0u, x == UNITY);
    value = select(value, select(NOT_A_NUMBER, INFINITE, x == INFINITE), x >= INFINITE);
    return select(value, SIGN | INFINITE, magnitude_of(x) == 0u);
}
