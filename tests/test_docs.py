import importlib
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import lfnf
from lfnf.cli.parser import CommandParser
from lfnf.encoder.settings import EFFORTS
from lfnf.sources.demo import DemoScene
from tests.server import serve_bytes

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("spec/*.md")]


def read_examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.S)


def read_commands(page):
    """Return the argument list of each lfnf command on `page`, without [optional] arguments."""
    lines = re.findall(r"^lfnf-.*", "\n".join(read_examples(page, "sh")), re.M)
    return [shlex.split(re.sub(r"\[.*\]", "", line), comments=True) for line in lines]


def run_command(arguments):
    return importlib.import_module(arguments[0].replace("-", ".cli.")).main(arguments[1:])


def test_the_examples_of_the_readme_and_of_scoring_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    effort = replace(EFFORTS["fast"], warmup_steps=4, coarse_steps=10, fine_steps=4)
    monkeypatch.setitem(EFFORTS, "default", effort)
    # The smallest light field that has the examples' view (3.5, 4.25) and pixel (100, 200).
    lfnf.write(DemoScene((5, 6), (101, 201), grain=0).create_source(), "scene")
    shutil.copytree("scene", "decoded")
    reference, test = lfnf.read("scene")[0, :2, ..., 1].astype(float)
    namespace = {"reference": reference, "test": test}
    exec(
        "\n".join(
            read_examples("README.md", "python") + read_examples("docs/metrics.md", "python")
        ),
        namespace,
    )
    assert namespace["profile"].mean > 0
    Path("scene.lfnf").unlink()
    for arguments in read_commands("README.md") + read_commands("docs/metrics.md"):
        if arguments[0] != "lfnf-view":  # it runs until it is stopped
            assert run_command(arguments) in ((0, 3) if "--min" in arguments else (0,)), arguments
    assert Path("view.png").exists()
    assert Path("report.html").exists()


@pytest.mark.parametrize(
    "arguments", [line for page in PAGES for line in read_commands(page)], ids=" ".join
)
def test_each_documented_command_parses(arguments, monkeypatch):
    monkeypatch.setattr(
        CommandParser, "run_command", lambda parser, _, argv: parser.parse_args(argv)
    )
    assert run_command(arguments)


def test_the_embedding_examples_run(packed_scene, tmp_path):
    blocks = read_examples("docs/embedding.md", "python")
    with serve_bytes(
        shutil.copy(packed_scene.path, tmp_path / "scene.lfnf").read_bytes()
    ) as server:
        code = "\n".join(blocks).replace("https://example.org/scene.lfnf", server.url)
        assert "example.org" not in code
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        assert server.requests


def test_each_network_of_the_guide_is_small_and_keeps_its_quality(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lfnf.write(DemoScene((3, 3), (32, 32)).create_source(), "scene")
    torch.manual_seed(0)
    exec(*read_examples("docs/networks.md", "python"), namespace := {"__name__": "guide"})
    assert len(namespace["results"]) == 3
    for module, packed in namespace["results"]:
        float_bytes = sum(tensor.nbytes for tensor in module.state_dict().values())
        assert packed.bytes <= float_bytes / 4
        assert packed.psnr > packed.float_psnr - 0.5 > 22


def test_links_resolve_to_files_and_headings():
    for page in PAGES:
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / name if name else page
            assert target.exists(), f"{page.name}: {name}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
                assert anchor in [text.lower().replace(" ", "-") for text in headings], page.name
