// The format that the kernels take and return.

const FRACTION_BITS = 10u;
const BIAS = 15;
const SIGN = 0x8000u;

// By way of f32, which is exact: pack2x16float may flush, and naga cannot bitcast an f16.
fn to_bits(x: f16) -> u32 {
    let wide = bitcast<u32>(f32(x));
    let size = encode(Real((wide << 8u) | 0x80000000u, i32((wide >> 23u) & 0xffu) - 127));
    return select(size, NOT_A_NUMBER, (wide << 1u) > 0xff000000u) | ((wide >> 16u) & SIGN);
}

fn from_bits(bits: u32) -> f16 {
    let size = decode(bits);
    var wide = select((u32(size.e + 126) << 23u) + (size.m >> 8u), 0u, size.m == 0u);
    wide |= select(0u, 0x7f800000u, magnitude_of(bits) >= INFINITE);
    return f16(bitcast<f32>(wide | ((bits & SIGN) << 16u)));
}
