from pathlib import Path

import pandas as pd
import pytest

import workbench as wb
from workbench.cli import backends, main
from workbench.fingerprints import compare_fingerprints

RECORDED = Path(__file__).parents[1] / "data" / "fingerprints"
# From separate experiments with plain wgpu, for each file in turn.
FILES = ("lavapipe-26.2", "lavapipe-22.3", "llvmpipe-opengl-22.3", "swiftshader")
KNOWN = {
    ("subnormal inputs", "float32"): ("flushed", "kept", "kept", "flushed"),
    ("subnormal outputs", "float32"): ("flushed", "kept", "kept", "flushed"),
    ("subnormals in abs", "float32"): ("kept",) * 4,
    ("format", "float16"): ("present", "present", "absent", "absent"),
    ("format", "float64"): ("present", "present", "absent", "absent"),
    ("subnormal inputs", "float16"): ("kept", "kept", None, None),
    ("fma", "float32"): ("fused", *["rounds twice"] * 3),
    ("fma", "float16"): ("rounds twice", "rounds twice", None, None),
    ("(x + y) - x", "float32"): (*["reassociated"] * 3, "as written"),
    ("NaN != NaN", "float32"): ("false", "false", "true", "false"),
    ("pow(-2, 3)", "float32"): ("NaN", "NaN", "NaN", "8"),
    ("tan(1.5706964)", "float32"): (*["10002.713"] * 3, "10002.056"),
    ("tan(1e+20)", "float32"): ("-1", "-1", "-1", "1"),
    ("tanh(100)", "float32"): ("1", "1", "1", "NaN"),
    ("loop of 100,000 turns", "uint32"): ("completes", *["stops at 65,535"] * 2, "completes"),
}


def findings(table):
    return table.set_index(["probe", "dtype"]).finding.to_dict()


def test_numpy_is_ieee_and_ftz_changes_only_subnormals():
    plain = wb.fingerprint("numpy")
    assert set(plain.finding[plain.probe.str.contains("cast|rounding")]) == {"nearest even"}
    assert set(plain.finding[plain.probe.isin(["fma", "x * y + z"])]) == {"rounds twice"}
    assert findings(plain)["(x + y) - x", "float16"] == "as written"
    differences = compare_fingerprints(plain, wb.fingerprint("numpy+ftz"))
    assert len(differences) == 9
    assert differences.probe.str.startswith("subnormal").all()
    assert set(map(tuple, differences.iloc[:, 2:].to_numpy())) == {("kept", "flushed")}


@pytest.mark.parametrize("position", range(len(FILES)), ids=FILES)
def test_recorded_fingerprints_agree_with_what_is_known(position):
    table = wb.load(RECORDED / f"{FILES[position]}.csv")
    assert table.software.all()
    assert {key: findings(table).get(key) for key in KNOWN} == {
        key: values[position] for key, values in KNOWN.items()
    }


@pytest.mark.finding
def test_an_adapter_matches_its_record(adapter):
    measured = wb.fingerprint()
    records = [wb.load(path) for path in RECORDED.glob("*.csv")]
    same = [each for each in records if each.device[0] == measured.device[0]]
    if not same:
        pytest.skip(f"there is no record of {adapter.name}")
    differences = compare_fingerprints(measured, same[0])
    assert not set(zip(differences.probe, differences.dtype, strict=True)) & set(KNOWN)


def test_the_command_saves_and_compares(tmp_path, capsys):
    saved = str(tmp_path / "numpy.csv")
    assert main(["backends", "--backend", "numpy", "--out", saved]) == 0
    assert "nearest even" in capsys.readouterr().out
    assert main(["backends", "--backend", "numpy", "--compare", saved]) == 0
    assert "They agree" in capsys.readouterr().out
    assert main(["backends", "--backend", "numpy+ftz", "--compare", saved]) == 0
    assert "nearest even" not in (shown := capsys.readouterr().out)
    assert "flushed" in shown


def test_the_command_labels_software_adapters(adapter, capsys):
    assert main(["backends", "--backend", "numpy"]) == 0
    kind = "software adapter" if adapter.is_software else "hardware"
    assert f"{adapter.name}: {kind}" in capsys.readouterr().out


def test_the_command_says_how_to_get_an_adapter(monkeypatch, capsys):
    monkeypatch.setattr(backends, "adapters", tuple)
    assert main(["backends"]) == 0
    assert "mesa-vulkan-drivers" in capsys.readouterr().out


def test_bad_requests(tmp_path, capsys):
    wb.save(pd.DataFrame({"x": [1]}), tmp_path / "other.csv")
    assert main(["backends", "--compare", str(tmp_path / "other.csv")]) == 2
    assert "is not a fingerprint" in capsys.readouterr().err
    with pytest.raises(wb.Unsupported, match="cannot run"):
        wb.fingerprint("exact")
