"""What is particular to the browser backend. test_backends.py runs its suite on it too."""

import asyncio
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest

import workbench as wb
from workbench.backends.browser import Browser
from workbench.backends.browser.server import PageServer


@pytest.fixture
def browser(require):
    return require("browser")


def test_rows_name_chromium_and_say_if_its_adapter_is_software(browser):
    row = wb.measure("exp", 1, dtype="float32", backend=browser).iloc[0]
    assert "Chromium" in row.device
    assert row.software or "SwiftShader" not in row.device


def test_a_compile_error_gives_the_users_line_and_leaves_the_browser_working(browser):
    broken = wb.wgsl("// </script>\nfn kernel(x: f32) -> f32 {\n  return nothing;\n}", "mine")
    with pytest.raises(wb.BadInput, match=r"mine, line 3: .*nothing"):
        wb.measure("abs", 1, dtype="float32", backend=browser, kernel=broken)
    assert wb.measure("abs", -1, dtype="float32", backend=browser).result[0] == 1


SHADER = """
override gain: f32 = 1;
@group(0) @binding(0) var<storage, read_write> values: array<f32>;
@group(1) @binding(2) var<uniform> shift: f32;
@compute @workgroup_size(4) fn go(@builtin(global_invocation_id) id: vec3u) {
    values[id.x] = values[id.x] * gain + shift;
}"""


def test_a_whole_shader_runs_with_uniforms_and_overrides(browser):
    options = {"bindings": {"x": 0, "result": 0}, "workgroups": 1, "constants": {"gain": 2}}
    kernel = wb.wgsl(SHADER, uniforms={"shift": 0.5}, **options)
    table = wb.measure("abs", [1, 2, 3], dtype="float32", backend=browser, kernel=kernel)
    assert table.result.tolist() == [2.5, 4.5, 6.5]


def test_a_rejected_dispatch_is_an_error_and_not_zeros(browser):
    kernel = wb.wgsl(SHADER, bindings={"x": 0, "result": 0}, workgroups=1)
    with pytest.raises(wb.BadInput, match=r"(?i)bind ?group"):
        wb.measure("abs", [1, 2, 3], dtype="float32", backend=browser, kernel=kernel)


def test_threads_get_their_own_results(browser):
    def doubled(n):
        x = np.full(1000 + n, n, "float32")
        return wb.measure("add", x, x, backend=browser).result.tolist()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(doubled, range(12))) == [[2 * n] * (1000 + n) for n in range(12)]


def test_it_runs_inside_a_notebooks_event_loop(browser):
    async def cell():
        return wb.measure("neg", 2, dtype="float32", backend=browser).result[0]

    with ThreadPoolExecutor(1) as thread:
        assert thread.submit(asyncio.run, cell()).result() == -2


def test_after_a_failure_the_browser_starts_again(browser):
    with pytest.raises(wb.DeviceError, match="Chromium failed"):
        Browser().adapter.chromium.call("missing")
    assert wb.measure("neg", 2, dtype="float32", backend=browser).result[0] == -2


def test_the_server_is_on_loopback_and_has_only_its_page():
    with closing(PageServer()) as server:

        def status(method, path):
            with closing(HTTPConnection(*server.server_address)) as connection:
                connection.request(method, path)
                return connection.getresponse().status

        assert server.server_address[0] == "127.0.0.1"
        assert status("GET", server.root) == 200
        for path in "/", "/data", server.root + "server.py", server.root + "../server.py":
            assert (status("GET", path), status("POST", path)) == (404, 404)


def run_python(script, **environment):
    command = [sys.executable, "-c", script]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, encoding="utf-8"
    )


@pytest.mark.usefixtures("browser")
def test_a_missing_program_is_an_error_that_says_how_to_get_one(tmp_path):
    script = "import workbench as wb; wb.measure('abs', 1, dtype='f32', backend='browser')"
    ran = run_python(script, BROWSER_PATH=str(tmp_path / "none"))
    assert "DeviceError: Chromium failed" in ran.stderr
    assert "playwright install chromium" in ran.stderr


def test_the_list_of_backends_needs_no_extra():
    ran = run_python(
        "import sys; sys.modules.update(playwright=None, onnxruntime=None);"
        "from workbench.cli import main; sys.exit(main(['backends', '--backend', 'numpy']))"
    )
    assert ran.returncode == 0, ran.stderr
    for words in "pip install playwright", "pip install onnxruntime", "\nlibm ":
        assert words in ran.stdout
