import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_identical

import workbench as wb

CLEAN = "x,result\n1.5,-1.5\n-0.0,0.0\ninf,-inf\nnan,nan\n"
X = np.float32([1.5, -0.0, np.inf, np.nan])


def scored(tmp_path, text, op="neg", **options):
    (tmp_path / "capture.csv").write_bytes(text.encode())
    return wb.score_file(op, tmp_path / "capture.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace("x,result", " X , Result "),
        "Run 7, on a phone\n\n" + CLEAN.replace("\n", "\n\n") + ",\n",
        "# x result\n1.5 -1.5\n-0 0\nInfinity -Infinity\nNaN -nan(ind)\n",
        'note,result,x\n"a, b",-0x1.8p+0,0x1.8p+0\n,0x0p+0,-0x0p+0\n,-INF,INF\n,NAN,NAN',
        '"x","result"\n"1,5","-1,5"\n"-0","0"\n"inf","-inf"\n"nan","nan"\n',
    ],
)
def test_text_as_people_save_it(text, tmp_path):
    pd.testing.assert_frame_equal(
        scored(tmp_path, text).fillna(0), wb.score("neg", X, result=-X).fillna(0)
    )
    assert np.signbit(scored(tmp_path, text).x[1])


def test_binary_files_keep_their_format(tmp_path):
    x = X.astype(np.float16)
    np.savez(tmp_path / "a.npz", X=x, result=-x)
    np.save(tmp_path / "b.npy", np.stack([x, -x], axis=1))
    np.save(tmp_path / "c.npy", np.rec.fromarrays([-x, x], names="result,x"))
    for suffix in ("parquet", "csv"):
        wb.save(wb.measure("neg", x), tmp_path / f"d.{suffix}")
    for path in tmp_path.iterdir():
        table = wb.score_file("neg", path)
        assert (set(table.dtype), set(table.status)) == ({"float16"}, {"correct"}), path
        assert_identical(table.x, x)


@given(st.lists(st.floats(width=32), min_size=1), st.sampled_from(["{!r}", "{:.9g}", "{:.8e}"]))
def test_any_float_survives_printing(tmp_path_factory, values, style):
    text = "x,result\n" + "".join(f"{x.hex()},{style.format(-x)}\n" for x in values)
    table = scored(tmp_path_factory.mktemp("capture"), text)
    assert_identical(table.x, values)
    assert set(table.status) == {"correct"}


def test_decimal_text_is_rounded_once(tmp_path):
    assert scored(tmp_path, "x,result\n16777217.0000000001,0\n").x[0] == 16777218
    table = scored(tmp_path, "x,result\n9007199254740993,-9007199254740993\n", dtype="int64")
    assert (table.x[0], table.status[0]) == (2**53 + 1, "correct")


@pytest.mark.parametrize("style", ["{:.6g}", "{:.6f}", "{:.2E}"])
def test_results_with_too_few_digits_are_pointed_out(style, tmp_path):
    x = np.arange(1, 30) / 8
    text = "x,result\n" + "".join(f"{each},{style.format(np.exp(-each))}\n" for each in x)
    with pytest.warns(UserWarning, match="too few digits to identify a float32"):
        table = scored(tmp_path, text.replace("\n", "\n-").rstrip("-"), "exp")
    assert table.too_few_digits[table.ulp_distance > 1].all()


def test_a_real_error_in_shortest_digits_is_not_excused(tmp_path):
    x = np.float32(np.arange(1, 30) / 8)
    rows = zip(x, np.nextafter(wb.reference("exp", x), np.float32(0)), strict=True)
    table = scored(tmp_path, "x,result\n" + "".join(f"{a!s},{b!s}\n" for a, b in rows), "exp")
    assert "too_few_digits" not in table


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x,result\n1,\n", "line 2 has no result"),
        ("title\nx,result\n1,1\n\n2,#NAME?\n", r"line 5, result: '#NAME\?' is not a number"),
        ("x,result\n1,5,2,5\n", "line 2 has 4 cells under 2 headings"),
        ("x;result\n1,234;5\n", "may be a decimal mark or may mark thousands"),
        ("x;result\n1.234,5;5\n", "may be a decimal mark or may mark thousands"),
        ("x,result\n0x3f800000,1\n", "may be a bit pattern"),
        ("x,result,X\n1,2,3\n", "two columns named x"),
        ("x,out\n1,2\n", "names the columns x, result"),
        ("x,result\n", "no rows"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(text, message, tmp_path):
    with pytest.raises(wb.BadInput, match=message):
        scored(tmp_path, text)


def test_loading_never_runs_code(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([print]), result=[1.0])
    with pytest.raises(wb.BadInput, match="pickle"):
        wb.score_file("neg", tmp_path / "a.npz")
