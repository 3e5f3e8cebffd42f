// The format that the kernels take and return.

const FRACTION_BITS = 23u;
const BIAS = 127;
const SIGN = 0x80000000u;

fn to_bits(x: f32) -> u32 {
    return bitcast<u32>(x);
}

fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}
