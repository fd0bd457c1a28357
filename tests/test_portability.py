"""The commands work without Linux-only functions, and with a Windows code page for output."""

import os
import subprocess
import sys

import numpy as np

import lfnf
from lfnf.sources.demo import DemoScene

NON_LINUX_COMMAND = """
import importlib, os, platform, sys
for name in ("pread", "killpg", "fork"):
    vars(os).pop(name, None)
platform.libc_ver = lambda: ("", "")
sys.exit(importlib.import_module(f"lfnf.cli.{sys.argv[1]}").main(sys.argv[2:]))
"""


def run_command(*arguments):
    process = subprocess.run(
        [sys.executable, "-c", NON_LINUX_COMMAND, *map(str, arguments)],
        env=os.environ | {"PYTHONIOENCODING": "cp1252"},
        capture_output=True,
        encoding="cp1252",
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_commands_need_no_linux_only_function(tmp_path):
    lfnf.write(DemoScene((2, 2), (24, 32)).create_source(), scene := tmp_path / "光 場")
    packed_path = tmp_path / "光.lfnf"
    assert "\\u5149.lfnf" in run_command(
        "pack", scene, "-o", packed_path, "--effort", "fast", "--meta", "é=光"
    )
    assert 'é: "\\u5149"' in run_command("info", packed_path, "--verify")
    run_command("unpack", packed_path, "-o", tmp_path / "all.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "all.npy"), lfnf.open(packed_path))
    assert "PSNR-Y" in run_command("score", scene, packed_path)
    decoder = f'"{sys.executable}" -m lfnf.cli.unpack {{input}} -o {{output}}'
    assert "1 passed" in run_command("conform", packed_path, "--decoder", decoder)
