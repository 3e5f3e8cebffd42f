"""`tune --write` changes all files or none, and leaves their protection and owners alone."""

import os
from pathlib import Path

import pytest
from fixture_files import case, kernel_file

import workbench as wb
from workbench.cli import main

needs_root = pytest.mark.skipif(
    not hasattr(os, "geteuid") or os.geteuid() != 0, reason="only root can give a file away"
)


@pytest.fixture
def paths(tmp_path):
    return [kernel_file(tmp_path / name, "sqrt", case([4], tolerance=1)) for name in "ab"]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_refused(folder, capsys, words):
    before = contents(folder)
    assert main(["tune", str(folder), "--write", "--tighten"]) == 2
    assert words in capsys.readouterr().err
    assert contents(folder) == before


def test_a_read_only_file_stops_every_write(tmp_path, paths, capsys):
    paths[1].chmod(0o444)
    assert_refused(tmp_path, capsys, f"{paths[1]}: it is read-only")
    with pytest.raises(wb.BadInput, match="read-only"):
        wb.export_fixture(wb.measure("sqrt", 2, dtype="f32"), paths[1], overwrite=True)


def test_a_read_only_folder_stops_every_write(tmp_path, paths, capsys, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, _: Path(path).name != "b")  # even for root
    assert_refused(tmp_path, capsys, "b is read-only")


@pytest.mark.parametrize("step", ["open", "replace"])
def test_a_failure_on_the_second_file_leaves_the_first(tmp_path, paths, capsys, monkeypatch, step):
    original = getattr(Path, step)

    def failing(path, *arguments, **keywords):
        if path.parent.name == "b" and path.suffix == ".tmp":
            raise OSError("the disk failed")
        return original(path, *arguments, **keywords)

    monkeypatch.setattr(Path, step, failing)
    assert_refused(tmp_path, capsys, "the disk failed")


@needs_root
def test_owners_are_kept(tmp_path, paths):
    os.chown(paths[0], 1234, 5678)
    assert wb.tune(tmp_path, write=True, tighten=True).written.all()
    assert (paths[0].stat().st_uid, paths[0].stat().st_gid) == (1234, 5678)
    assert list(contents(tmp_path).keys() - paths) == []


@needs_root
def test_a_file_whose_owner_cannot_be_kept_is_refused(tmp_path, paths, capsys, monkeypatch):
    def refusing(*_):
        raise PermissionError

    os.chown(paths[1], 1234, 5678)
    monkeypatch.setattr(os, "chown", refusing)
    assert_refused(tmp_path, capsys, "would change its owner")
