import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_wheel_contains_exactly_the_package_files(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=ROOT, check=True, capture_output=True)
    names = zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist()
    expected = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "lfnf").rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    assert {"lfnf/py.typed", "lfnf/viewer/page/index.html"} < expected
    assert {name for name in names if ".dist-info/" not in name} == expected


def test_base_install_does_not_require_torch():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    assert not [name for name in project["dependencies"] if name.startswith("torch")]
