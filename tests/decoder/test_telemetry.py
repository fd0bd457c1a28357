import os
import subprocess
import sys

import pytest

SESSION_MODULE = "lfnf.decoder.backends.onnx.session"  # `lfnf.open` imports it
# ONNX Runtime is replaced with a mock, so that it cannot connect whatever the environment holds.
SCRIPT = """
import importlib.abc, importlib.util, os, sys

class MockRuntime(importlib.abc.Loader):
    def find_spec(self, name, *arguments):
        return importlib.util.spec_from_loader(name, self) if name == "onnxruntime" else None

    def exec_module(self, module):
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))
        module.disable_telemetry_events = lambda: print("disabled")

sys.meta_path.insert(0, MockRuntime())
"""


@pytest.mark.parametrize(
    ("user_setting", "imports", "expected"),
    [
        (None, SESSION_MODULE, ["1", "disabled"]),
        (None, "lfnf, onnxruntime", ["1"]),
        (None, f"onnxruntime, {SESSION_MODULE}", ["None", "disabled"]),
        (None, "tools, onnxruntime", ["1"]),
        ("0", SESSION_MODULE, ["0"]),
    ],
)
def test_telemetry_is_disabled_unless_the_user_enables_it(
    monkeypatch, request, user_setting, imports, expected
):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    environment = os.environ | ({"ORT_DISABLE_TELEMETRY": user_setting} if user_setting else {})
    command = [sys.executable, "-c", f"{SCRIPT}\nimport {imports}"]
    output = subprocess.check_output(
        command, env=environment, cwd=request.config.rootpath, text=True
    )
    assert output.split() == expected
