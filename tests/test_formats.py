from fractions import Fraction

import gmpy2
import ml_dtypes
import numpy as np
import oracle
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_identical
from values import every_value

import workbench as wb
from workbench.formats import FLOATS, FORMATS, find_format, from_ranks, store, to_ranks

NARROW = [each for each in FORMATS.values() if each.bits <= 16]


@pytest.mark.parametrize("target", FORMATS.values(), ids=str)
def test_a_format_s_figures_are_its_dtype_s(target):
    if "int" in target.name:
        info = ml_dtypes.iinfo(target.dtype)
    else:
        info = ml_dtypes.finfo(target.dtype)
        assert (target.precision, target.emin, target.emax) == (
            info.nmant + 1,
            info.minexp,
            info.maxexp - 1,
        )
        infinity, nan, zero = np.array([np.inf, np.nan, -0.0]).astype(target.dtype).astype(float)
        assert (target.has_infinity, target.has_nan) == (np.isinf(infinity), np.isnan(nan))
        assert target.has_negative_zero == (zero == 0 and np.signbit(zero))
    ends = np.array([info.min, info.max], target.wide_dtype).tolist()
    assert [target.bits, target.lowest, target.largest] == [info.bits, *ends]


@pytest.mark.parametrize("target", [each for each in FLOATS if each.bits <= 16], ids=str)
def test_rounding_under_at_and_over_each_midpoint(target):
    values = target.widen(every_value(target.dtype))[: 2 ** (target.bits - 1)]
    values = values[np.isfinite(values)]
    low, high = values[:-1], values[1:]
    middle = (low + high) / 2
    even = np.where(np.arange(len(low)) % 2, high, low)
    for x, due in [(middle * (1 - 2**-50), low), (middle, even), (middle * (1 + 2**-50), high)]:
        assert_identical(store(x, target), due)
        assert_identical(store([Fraction(each) for each in x[::37]], target), due[::37])
        assert_identical(wb.reference("cast", x, out_dtype=target.name), due)


@given(st.decimals(allow_nan=False, allow_infinity=False), st.sampled_from(FLOATS))
def test_decimal_text_agrees_with_mpfr(number, target):
    due = oracle.rounded(gmpy2.mpfr(str(number), oracle.PRECISION), target.name)
    assert_identical(store(str(number), target), due)


def test_text_and_large_integers_are_rounded_only_once():
    float32 = find_format("f32")
    assert store("16777217.0000000001", float32) == 16777218
    assert store([0.5, 2**60 + 2**36 + 1], float32)[1] == 2**60 + 2**37
    assert store("0x1.8p1", float32) == 3


@pytest.mark.parametrize("source", NARROW, ids=str)
def test_ranks_put_every_bit_pattern_in_order(source):
    ranks = np.arange(2**source.bits, dtype=np.uint64)
    values = from_ranks(ranks, source)
    np.testing.assert_array_equal(to_ranks(values, source), ranks)
    wide = source.widen(values)
    assert (np.diff(wide[~np.isnan(wide)]) >= 0).all()


@pytest.mark.parametrize(
    ("values", "dtype", "message"),
    [
        (128, "int8", "128 is outside the range of int8, -128 to 127"),
        ([-1], "uint64", "outside the range of uint64"),
        (1.5, "int32", "1.5 is not an integer"),
        (np.nan, "int32", "nan is not an integer"),
        ("one", "f32", "'one' is not a number"),
        ([1j], "f32", "not a real number"),
        ([None], "f32", "not a real number"),
        ([[1], [2, 3]], "f32", "rectangular"),
        (1, "flaot16", "did you mean float16"),
    ],
)
def test_bad_values_name_their_cause(values, dtype, message):
    with pytest.raises(wb.BadInput, match=message):
        wb.reference("abs", values, dtype=dtype)
