// What sin, cos and tan share.

// |x| = (quadrant + t) pi/2, or (quadrant - t) pi/2 if it falls short, modulo 2 pi. t <= 1/2.
struct Angle {
    quadrant: u32,
    falls_short: bool,
    t: Real,
    twice_squared: u32, // 2 t^2 in Q32
}

// Payne and Hanek's reduction. Of 2/pi it takes the 96 bits that matter at x's exponent: earlier
// ones give whole turns. No float32 cancels more than 30 of the 62 fraction bits that are kept.
fn reduced(x: Real) -> Angle {
    let e = max(x.e, -2); // below 1/2 nothing is subtracted, so x is scaled up, and t down again
    let word = u32(e + 7) >> 5u;
    let shift = u32(e + 7) & 31u;
    var words = select(TWO_OVER_PI_HEAD, TWO_OVER_PI_TAIL, word > 3u);
    words = select(words, vec4u(TWO_OVER_PI_HEAD.zw, TWO_OVER_PI_TAIL.xy), (word & 2u) != 0u);
    let next = select(TWO_OVER_PI_TAIL.x, TWO_OVER_PI_TAIL.z, word == 3u);
    words = select(words, vec4u(words.yzw, next), (word & 1u) != 0u);
    let window = (words.xyz << vec3u(shift)) | ((words.yzw >> vec3u(1u)) >> vec3u(31u - shift));
    let significand = x.m >> 8u;
    var turns = plus_low(full_product(significand, window.y, 0), mul_high(significand, window.z));
    turns.high += significand * window.x; // |x| 2/pi modulo 4, in Q62
    let fraction = Long((turns.high << 2u) | (turns.low >> 30u), turns.low << 2u, x.e - e - 1);
    let falls_short = fraction.high >= 0x80000000u;
    let t = shortened(negated(fraction, falls_short));
    let square = to_fixed(Real(mul_high(t.m, t.m), 2 * t.e + 1), 33);
    return Angle((turns.high >> 30u) + u32(falls_short), falls_short, t, square);
}

// sin(|x| + quarter_turns pi/2), as bits.
fn shifted_sine(x: u32, quarter_turns: u32) -> u32 {
    let angle = reduced(decode(x));
    let quadrant = angle.quadrant + quarter_turns;
    let is_cosine = (quadrant & 1u) != 0u;
    let factor = topped_up(sine_polynomial(angle.twice_squared, u32(is_cosine)), 0);
    let value = encode(times(either(angle.t, ONE, is_cosine), factor));
    let is_negative = ((quadrant & 2u) != 0u) != (angle.falls_short & !is_cosine);
    return select(value | select(0u, SIGN, is_negative), NOT_A_NUMBER, magnitude_of(x) >= INFINITE);
}
