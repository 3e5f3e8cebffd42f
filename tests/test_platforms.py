"""Read-only installs, forks, failing devices, and other operating systems.

Only x86-64 Linux is run. A test whose name says "stand_in" imitates one trait of another platform.
"""

import math
import os
import platform
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from workbench.backends import cpu, libm
from workbench.backends.browser.chromium import find_program
from workbench.backends.webgpu import device
from workbench.cli import backends, main

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork, or mode bits")
FIXTURES = Path(__file__).parents[1] / "fixtures"


def python(*words, cwd=None, **environment):
    """A variable that is None is unset."""
    env = {name: str(x) for name, x in (os.environ | environment).items() if x is not None}
    command = [sys.executable, *map(str, words)]
    return subprocess.run(
        command, cwd=cwd, env=env, capture_output=True, encoding="utf-8", timeout=300
    )


@pytest.fixture
def read_only_install(tmp_path):
    """Runs a script on a copy of the package. A file in each cache's place stops even root."""
    package = tmp_path / "workbench"
    shutil.copytree(Path(wb.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for each in [*package.rglob("__init__.py")]:
        each.with_name("__pycache__").touch()

    def run(script, home):
        unset = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"))
        ran = python("-c", script, cwd=tmp_path, HOME=home, **unset)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run


MEASURE = "import workbench as wb; print(wb.measure('sqrt', 9.0, dtype='f32').reference[0])"


@posix_only
def test_a_read_only_install_and_home_compile_in_memory(read_only_install):
    script = f"import workbench.sweeps, workbench.contracts; {MEASURE}"
    assert read_only_install(script, home=os.devnull) == "3.0\n"


@posix_only
@pytest.mark.parametrize(("mode", "is_cached"), [(0o700, True), (0o777, False)])
def test_a_read_only_install_caches_only_in_a_private_home(
    read_only_install, tmp_path, mode, is_cached
):
    (home := tmp_path / "home").mkdir()
    home.chmod(mode)
    assert read_only_install(MEASURE, home) == "3.0\n"
    assert any(home.rglob("*.nbc")) == is_cached


@posix_only
def test_a_cache_that_others_can_write_is_not_read_but_for_other_packages(
    read_only_install, tmp_path
):
    source = "import numba\n@numba.njit(cache=True)\ndef f(): return 1"
    for path in "workbench/ours.py", "theirs.py":
        (tmp_path / path).write_text(source, encoding="utf-8")
    script = (
        "from workbench import ours; import theirs\n"
        "for f in ours.f, theirs.f: f(); print(len(f.stats.cache_hits))"
    )
    (home := tmp_path / "home").mkdir(0o700)
    assert [read_only_install(script, home).split() for _ in range(2)] == [["0", "0"], ["1", "1"]]
    home.chmod(0o777)
    assert read_only_install(script, home).split() == ["0", "1"]


@posix_only
def test_which_folders_are_private(read_only_install, tmp_path):
    modes = {"own": 0o755, "open": 0o777, "sticky": 0o1777, "foreign": 0o755, "group": 0o775}
    for name, mode in modes.items():
        (tmp_path / name / "in").mkdir(0o700, parents=True)
        (tmp_path / name).chmod(mode)
    (tmp_path / "own/link").symlink_to(tmp_path / "open/in")
    (tmp_path / "open/link").symlink_to(tmp_path / "own/in")
    due = {"own/in": True, "sticky/in": True}
    due |= dict.fromkeys(["open", "open/in", "sticky", "own/link", "open/link"], False)
    if os.geteuid() == 0:  # nobody else can give a folder away
        os.chown(tmp_path / "foreign", 4321, -1)
        os.chown(tmp_path / "group", -1, 4321)
        due |= {"foreign/in": False, "group/in": False}
    script = (
        "from pathlib import Path; from workbench.compile_cache import is_private;"
        f"print({{name: is_private(Path(name)) for name in {[*due]}}})"
    )
    assert read_only_install(script, os.devnull) == f"{due}\n"


FORK = """
import os, signal, sys
import workbench as wb

def negate(backend):
    return wb.measure("neg", 2, dtype="float32", backend=backend).result[0]

negate(sys.argv[1])
if not (child := os.fork()):
    signal.alarm(60)
    print(negate("numpy"))
    try:
        negate(sys.argv[1])
    except wb.DeviceError as error:
        print(error, flush=True)
    sys.exit()
hung = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGALRM
print(hung, negate(sys.argv[1]))
"""


@posix_only
@pytest.mark.parametrize("backend", ["webgpu", "browser"])
def test_a_forked_child_gets_an_error_and_the_parent_goes_on(backend, require):
    ran = python("-c", FORK, require(backend))
    on_numpy, error, parent = ran.stdout.splitlines()
    assert (on_numpy, parent) == ("-2.0", "False -2.0")
    assert 'get_context("spawn")' in error


@pytest.fixture
def softpipe(monkeypatch):
    """What wgpu gives for Mesa's softpipe: an adapter of no known type, that has no device."""

    def request_device_sync(**_):
        raise RuntimeError("Request device failed (3): Validation Error\n\n  Parent device is lost")

    info = {"device": "softpipe", "backend_type": "OpenGL", "description": "3.3"}
    handle = SimpleNamespace(
        info=info | {"adapter_type": "Unknown"},
        features=set(),
        limits=dict.fromkeys(("max-storage-buffer-binding-size", "max-buffer-size"), 2**27),
        request_device_sync=request_device_sync,
    )
    found = (device.Adapter(handle),)
    for module in device, backends:
        monkeypatch.setattr(module, "adapters", lambda: found)


@pytest.mark.usefixtures("softpipe")
@pytest.mark.parametrize(
    "words", [["measure", "tan", "1"], ["sweep", "tan"], ["check", str(FIXTURES / "tan")]]
)
def test_a_stand_in_device_that_cannot_be_created_gets_one_line(words, capsys):
    assert main([*words, "--backend", "webgpu"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "softpipe (OpenGL, 3.3) cannot create a device" in line


@pytest.mark.usefixtures("softpipe")
def test_a_stand_in_for_softpipe_is_listed_as_software_and_unusable(capsys):
    assert main(["backends"]) == 0
    shown = capsys.readouterr().out
    assert "softpipe (OpenGL, 3.3): software adapter, the default, unusable" in shown
    assert "nearest even" in shown


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_lost_device_is_not_blamed_on_the_shader_and_is_replaced(adapter, is_compiled):
    kernel = wb.wgsl(f"fn kernel(x: f32) -> f32 {{ return -x; }} // {is_compiled}")

    def negate(**options):
        return wb.measure("neg", 2, dtype="float32", backend="webgpu", **options).result[0]

    negate(kernel=kernel if is_compiled else None)
    adapter._device.destroy()
    with pytest.raises(wb.DeviceError, match="was lost"):
        negate(kernel=kernel)
    assert negate(kernel=kernel) == -2


@pytest.mark.usefixtures("adapter")
def test_a_shader_that_speaks_of_a_lost_device_is_still_to_blame():
    kernel = wb.wgsl("fn kernel(x: f32) -> f32 { return y; } // Parent device is lost")
    with pytest.raises(wb.BadInput, match="line 1"):
        wb.measure("neg", 2, dtype="float32", backend="webgpu", kernel=kernel)


def test_output_is_utf8_under_a_stand_in_for_windows_code_page(tmp_path):
    words = "\N{GREEK SMALL LETTER ALPHA} \N{LESS-THAN OR EQUAL TO} 1"
    source = f"fn kernel(x: f32) -> f32 {{ return x; }} // {words}"
    (path := tmp_path / "mine.wgsl").write_text(source, encoding="utf-8")
    ran = python("-m", "workbench", "wgsl", "abs", "--kernel", path, PYTHONIOENCODING="cp1252")
    assert (ran.returncode, words in ran.stdout) == (0, True), ran.stderr
    assert words in python("-m", "workbench", "wgsl", words, PYTHONIOENCODING="cp1252").stderr


@pytest.mark.skipif(sys.platform == "win32", reason="test_libm.py runs the real one")
def test_a_stand_in_for_windows_c_library_has_float32_abs_and_hypot(monkeypatch):
    real = libm._library()

    class Ucrt:
        """It has no fabsf, and its hypotf has another name."""

        fabs, _hypotf = real.fabs, real.hypotf

    monkeypatch.setattr(libm, "_library", Ucrt)
    monkeypatch.setattr(libm, "_function", cache(libm._function.__wrapped__))
    x = np.float32([-3, -0.0, -1e-45, -np.inf])
    assert wb.measure("abs", x, backend="libm").result.to_numpy("f4").tobytes() == (-x).tobytes()
    found = wb.measure("hypot", x, np.float32(4), backend="libm").result
    assert found.tolist() == [5, 4, 4, math.inf]


@pytest.mark.parametrize(
    ("system", "folder", "program"),
    [
        ("darwin", "HOME", "Applications/Google Chrome.app/Contents/MacOS/Google Chrome"),
        ("darwin", "HOME", "Applications/Chromium.app/Contents/MacOS/Chromium"),
        ("win32", "PROGRAMFILES", "Google/Chrome/Application/chrome.exe"),
        ("win32", "PROGRAMFILES(X86)", "Google/Chrome/Application/chrome.exe"),
        ("win32", "LOCALAPPDATA", "Chromium/Application/chrome.exe"),
    ],
)
@pytest.mark.skipif(sys.platform != "linux", reason="a real Chrome may be in those places")
def test_chrome_is_found_in_a_stand_in_for_its_usual_place(
    system, folder, program, tmp_path, monkeypatch
):
    monkeypatch.setattr("workbench.backends.browser.chromium.sys", SimpleNamespace(platform=system))
    monkeypatch.delenv("BROWSER_PATH", raising=False)
    for name in "PATH", folder:
        monkeypatch.setenv(name, str(tmp_path))
    assert find_program() is None
    (tmp_path / program).parent.mkdir(parents=True)
    (tmp_path / program).touch(0o755)
    assert find_program() == str(tmp_path / program)


@pytest.mark.parametrize(
    ("info", "name"),
    [
        ("processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: 0xd0c\n", "aarch64 neoverse-n1"),
        (None, "aarch64 neoverse-n1"),
        ("processor\t: 0\nmodel name\t: Some CPU @ 2GHz\n", "Some CPU @ 2GHz"),
    ],
)
def test_a_stand_in_for_an_arm_processor_has_a_name(info, name, tmp_path, monkeypatch):
    if info:
        (tmp_path / "cpuinfo").write_text(info, encoding="utf-8")
    monkeypatch.setattr(cpu, "_CPU_INFO", tmp_path / "cpuinfo")
    monkeypatch.setattr(cpu, "get_host_cpu_name", lambda: "neoverse-n1")
    monkeypatch.setattr(platform, "processor", str)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    assert cpu.processor_name.__wrapped__() == name


def test_every_test_is_collected_under_a_stand_in_for_windows_modules():
    script = (
        # These libraries look at the platform's name, so they must see its true modules.
        "import signal, sys, pytest, dask.distributed, nbclient;"
        "vars(signal).pop('SIGKILL', None);"
        "sys.modules.update(resource=None, fcntl=None, pwd=None, grp=None);"
        "sys.exit(pytest.main(['--collect-only', '-qqq', '-p', 'no:cacheprovider']))"
    )
    ran = python("-c", script, cwd=FIXTURES.parent)
    assert ran.returncode == 0, ran.stdout[-3000:]
