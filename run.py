#!/usr/bin/env python3
"""Create .venv with the Python in .python-version, then run `demo` or `test` in it.

Any Python from 3.11 can start this script.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
SCRIPTS_NAME = "Scripts" if os.name == "nt" else "bin"
ENVIRONMENT = ROOT / ".venv"
PYTHON = ENVIRONMENT / SCRIPTS_NAME / "python"
UV_ENVIRONMENT = ROOT / ".uv"
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()


def run_command(*command: str | Path, directory: Path = ROOT) -> None:
    """Run `command` in `directory`, and exit with its status if it fails."""
    if status := subprocess.call(command, cwd=directory):
        sys.exit(status)


def ensure_uv() -> str | Path:
    """Return the path of uv, after installing it into .uv if it is not on PATH."""
    scripts = UV_ENVIRONMENT / SCRIPTS_NAME
    if path := shutil.which("uv") or shutil.which("uv", path=scripts):
        return path
    venv.create(UV_ENVIRONMENT, clear=True, with_pip=True, symlinks=os.name != "nt")
    run_command(scripts / "python", "-m", "pip", "install", "--quiet", "uv")
    return scripts / "uv"


def is_environment_usable() -> bool:
    """Return whether .venv runs PYTHON_VERSION and has pip."""
    probe = "import pip, sysconfig; print(sysconfig.get_python_version())"
    try:
        result = subprocess.run([PYTHON, "-c", probe], capture_output=True, text=True)
    except OSError:
        return False
    return result.stdout.strip() == PYTHON_VERSION


def create_environment() -> None:
    """Replace .venv. uv finds PYTHON_VERSION on this machine, or downloads it."""
    print(f"Creating .venv with Python {PYTHON_VERSION}.", flush=True)
    run_command(ensure_uv(), "venv", "--quiet", "--clear", "--python", PYTHON_VERSION, ENVIRONMENT)
    run_command(PYTHON, "-c", "import ensurepip; ensurepip.bootstrap(default_pip=True)")


def install_project(extra: str) -> None:
    """Install lfnf[extra] with pip, which honours the user's index settings as uv does not."""
    if not is_environment_usable():
        create_environment()
    stamp = ENVIRONMENT / f"installed-{extra}"
    digest = hashlib.sha256(bytes(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    if not stamp.exists() or stamp.read_text() != digest:
        print(f"Installing lfnf[{extra}] in .venv; torch may take several GB.", flush=True)
        run_command(PYTHON, "-m", "pip", "install", "--quiet", "--editable", f".[{extra}]")
        stamp.write_text(digest)


def run_tests(arguments: list[str]) -> None:
    """Run pytest with `arguments`."""
    install_project("dev")
    web_directory = ROOT / "tests" / "web"
    if (npm := shutil.which("npm")) and not (web_directory / "node_modules").exists():
        flags = "--no-package-lock", "--no-audit", "--no-fund", "--ignore-scripts"
        run_command(npm, "install", *flags, directory=web_directory)
    for program in ("node", "x265", "ffmpeg", "chromium"):
        if not shutil.which(program):
            print(f"{program} is not installed, so the tests that need it are skipped.", flush=True)
    run_command(PYTHON, "-m", "pytest", "-q", *arguments)


def main() -> None:
    match sys.argv[1:]:
        case ["demo", *arguments]:
            install_project("encode")
            run_command(PYTHON, "-m", "lfnf.cli.pack", "--demo", "--force", *arguments)
        case ["test", *arguments]:
            run_tests(arguments)
        case _:
            sys.exit("usage: python3 run.py demo|test [ARGUMENTS]")


if __name__ == "__main__":
    main()
