import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from values import random_bits

import workbench as wb
from workbench.tables.storage.saving import FORMAT_VERSION


@pytest.fixture(params=["csv", "parquet"])
def path(request, tmp_path):
    return tmp_path / f"saved.{request.param}"


def assert_same_bits(loaded, table):
    pd.testing.assert_frame_equal(loaded, table, check_exact=True)
    for name in table.select_dtypes("float64"):
        assert loaded[name].to_numpy().tobytes() == table[name].to_numpy().tobytes(), name


TABLES = {
    "float32": lambda: wb.measure("log", random_bits("f4", 3000), backend=["numpy", "exact"]),
    "float64": lambda: wb.measure("add", random_bits("f8", 3000), [[-0.0], [np.nan]]),
    "whole floats": lambda: wb.measure("neg", [0.0, -0.0, 1.0, 1e15, 1e22], dtype="f32"),
    "int64": lambda: wb.measure("neg", random_bits("i8", 3000)),
    "uint64": lambda: wb.measure("add", random_bits("u8", 3000), 1),
    "empty": lambda: wb.measure("tan", [], dtype="f16"),
    "reduction": lambda: wb.measure("reduce_sum", [[1, 2.5], [3, 4]], dtype="f16", axis=1),
    "many batches": lambda: wb.measure("exp", random_bits("f4", 70_000)),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_comes_back_bit_for_bit(name, path):
    table = TABLES[name]()
    wb.save(table, path)
    assert_same_bits(wb.load(path), table)


def test_a_csv_that_is_too_large_to_read_at_once_comes_back_too(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.tables.storage.csv_files._STREAMED_BYTES", 0)
    monkeypatch.setattr("workbench.tables.storage.csv_files._BLOCKS_JOINED", 2)
    wb.save(table := TABLES["many batches"](), tmp_path / "saved.csv")
    assert_same_bits(wb.load(tmp_path / "saved.csv"), table)


def test_versions_are_recorded_and_survive_saving_again(path):
    wb.save(TABLES["whole floats"](), path)
    loaded = wb.load(path)
    assert loaded.attrs["versions"]["numpy"] == np.__version__
    loaded.attrs["versions"] = {"numpy": "1.0"}
    wb.save(loaded, path)
    assert wb.load(path).attrs["versions"] == {"numpy": "1.0"}


def test_pandas_reads_the_csv_as_it_is(tmp_path):
    table = wb.measure("reciprocal", [-0.0, 0.0, np.nan, -np.nan, 4], dtype="f32")
    wb.save(table, tmp_path / "t.csv")
    plain = pd.read_csv(tmp_path / "t.csv")
    assert np.signbit(plain.x[:2]).tolist() == [True, False]
    np.testing.assert_array_equal(plain.result, [-np.inf, np.inf, np.nan, np.nan, 0.25])
    assert plain.device.tolist() == table.device.tolist()


def test_text_stays_text(path):
    texts = [
        "=1+1",
        "+A1",
        "-x",
        "@y",
        " =1",
        "'q",
        "",
        'a "b", c\nd',
        "nan",
        "NA",
        "007",
        "é",
        None,
    ]
    table = pd.DataFrame({"=name": pd.Series(texts, dtype="str"), "kind": pd.Categorical(texts)})
    wb.save(table, path)
    pd.testing.assert_frame_equal(wb.load(path), table)
    if path.suffix == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(tuple("=+-@"))]


def test_columns_that_users_add_come_back(path):
    table = pd.DataFrame(
        {
            "big": pd.array([2**62 + 1, None], "Int64"),
            "flag": pd.array([None, True], "boolean"),
            "narrow": np.float32([0.1, -0.0]),
            "nothing": [None, None],
        }
    )
    wb.save(table, path)
    pd.testing.assert_frame_equal(wb.load(path), table, check_exact=True)


def test_a_named_index_becomes_a_column(path):
    wb.save(pd.DataFrame({"op": ["tan"], "worst": [2.5]}).set_index("op"), path)
    assert wb.load(path).to_dict("list") == {"op": ["tan"], "worst": [2.5]}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_stored_files_of_every_format_version_open_whole(suffix):
    for version in range(1, FORMAT_VERSION + 1):
        folder = Path(__file__).parent / "stored" / f"version-{version}"
        table = wb.load(folder / f"table.{suffix}")
        assert table.x.to_numpy().view("u8").tolist() == [1 << 63, 0xFFF8 << 48, 1 << 62]
        assert table.reference[2] == 1.4140625
        assert (table.backend[0], table.status.dtype) == ("=elsewhere", "category")
        assert table.status.tolist() == ["zero_sign", "correct", "inexact"]
        run = wb.load(folder / f"sweep.{suffix}")
        assert run.summary["count"][0] == run.bins["count"].sum() == 256
        assert run.summary.flushed_input[0] == run.edges["count"].sum() == 14
        assert wb.compare(run, run).empty
        assert wb.plot.error_map(run).data


def test_bad_requests_name_their_cause(tmp_path):
    table = TABLES["whole floats"]()
    (tmp_path / "plain.csv").write_text("x,result\n1,2\n", encoding="utf-8")
    (tmp_path / "broken.parquet").write_bytes(b"x")
    for request, message in [
        (lambda: wb.save(table, tmp_path / "t.xlsx"), "must end in .csv or .parquet"),
        (lambda: wb.save(table, tmp_path / "no" / "t.csv"), "does not exist"),
        (lambda: wb.save([1], tmp_path / "t.csv"), "not list"),
        (lambda: wb.save(pd.DataFrame({"a": [1, "b"]}), tmp_path / "t.csv"), "The column a"),
        (lambda: wb.load(tmp_path / "t.csv"), "There is no file"),
        (lambda: wb.load(tmp_path / "plain.csv"), "wb.save did not write it"),
        (lambda: wb.load(tmp_path / "broken.parquet"), "Cannot load"),
    ]:
        with pytest.raises(wb.BadInput, match=message):
            request()


def test_a_later_format_version_is_refused(tmp_path):
    wb.save(TABLES["whole floats"](), tmp_path / "t.csv")
    rows = pd.read_csv(tmp_path / "t.csv")
    rows.loc[0, "saved_with"] = json.dumps(json.loads(rows.saved_with[0]) | {"format_version": 99})
    rows.to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(wb.BadInput, match="format version 99"):
        wb.load(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "make", [TABLES["whole floats"], lambda: wb.sweep("neg", dtype="e5m2", bins=2, edges=True)]
)
def test_a_csv_that_is_cut_short_is_refused(make, tmp_path):
    wb.save(make(), path := tmp_path / "t.csv")
    whole = path.read_bytes()
    ends = [n + 1 for n, byte in enumerate(whole[:-1]) if byte == ord("\n")]
    for end in [*ends, *range(ends[-1], len(whole) - 1, 7)]:
        path.write_bytes(whole[:end])
        with pytest.raises(wb.BadInput, match="cut short" if end in ends[1:] else "Cannot load"):
            wb.load(path)


def test_an_emptied_cell_is_not_taken_for_nan(tmp_path):
    wb.save(pd.DataFrame({"x": [1.5, 2.5]}), tmp_path / "t.csv")
    (tmp_path / "t.csv").write_bytes((tmp_path / "t.csv").read_bytes().replace(b"\n2.5", b"\n"))
    with pytest.raises(wb.BadInput, match="column x has an empty cell"):
        wb.load(tmp_path / "t.csv")


@pytest.mark.parametrize("name", ["table.csv", "table.parquet"])
def test_a_loaded_table_can_be_changed(tmp_path, name):
    wb.save(wb.measure("tan", [1.0, 2.0]), tmp_path / name)
    table = wb.load(tmp_path / name)
    table.loc[0, ["element", "x", "status"]] = 7, 3.0, "inexact"
    assert table.loc[0, ["element", "x", "status"]].tolist() == [7, 3.0, "inexact"]
