import shlex
from dataclasses import dataclass

import pytest


@dataclass(frozen=True)
class CommandResult:
    status: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(tmp_path, monkeypatch, capsys):
    """Return a function that runs a command's module in `tmp_path`, with one string of flags."""
    monkeypatch.chdir(tmp_path)

    def run_module(module, arguments):
        return CommandResult(module.main(shlex.split(arguments)), *capsys.readouterr())

    return run_module
