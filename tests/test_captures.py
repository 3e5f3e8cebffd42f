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
        "Input x and result of neg\nrun 7\n" + CLEAN + "# done, at last\n",
        "n,x,result\n#1,1.5,-1.5\n# a note\n#2,-0,0\n#3,inf,-inf\n#4,nan,nan\n",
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


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: f"{x!r},{round(y, 6)}",
        lambda x, y: f"{x!r},{y:{'.2E' if y < 1e-4 else '.10g'}}",
        lambda x, y: f"{x:g},{y:.9g}",
    ],
)
def test_other_ways_to_lose_digits_are_pointed_out(write, tmp_path):
    x = np.linspace(-20.2, 20.2, 1000, dtype="f4")
    rows = map(write, x.tolist(), wb.reference("exp", x).tolist())
    with pytest.warns(UserWarning, match="too few digits"):
        table = scored(tmp_path, "\n".join(["x,result", *rows]), "exp")
    assert table.too_few_digits[table.ulp_distance > 4].all()


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_sloppy_kernel_is_not_excused(dtype, tmp_path):
    table = wb.measure("exp", np.arange(-2000, 1000) / 100, dtype="f32", compute=dtype)
    rows = (f"{x!s},{y!s}" for x, y in table[["x", "result"]].to_numpy("f4"))
    assert "too_few_digits" not in scored(tmp_path, "\n".join(["x,result", *rows]), "exp")


def test_only_pandas_may_leave_a_nan_out_of_parquet(tmp_path):
    pd.DataFrame({"x": X, "result": -X}).to_parquet(tmp_path / "a.parquet")
    assert set(wb.score_file("neg", tmp_path / "a.parquet").status) == {"correct"}
    pd.DataFrame({"x": X, "result": -X}, dtype="Float32").to_parquet(tmp_path / "a.parquet")
    with pytest.raises(wb.BadInput, match="row 3 has no x"):
        wb.score_file("neg", tmp_path / "a.parquet")


def test_a_saved_output_format_is_kept(tmp_path):
    wb.save(wb.measure("exp", [1, 2], dtype="f32", out_dtype="f16"), tmp_path / "t.csv")
    assert set(wb.score_file("exp", tmp_path / "t.csv", dtype="f32").status) == {"correct"}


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
        ("x,result\n0x38,1\n", "may be a bit pattern"),
        ("x,result\n1,1\n#NUM!,#NUM!\n", "line 3, x"),
        ('x,result,note\n1,1,"5 inch\n2,2,ok\n', "line 2 has a stray quotation mark"),
        ("x,result\n1,\nx,result\n1,1\n", "line 2 has no result"),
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
