import pytest

import lfnf
from lfnf import errors
from tests.sources.patterns import create_pattern, write_views

WRITTEN_NAME = "view_{1:02}_{2:02}.png"


@pytest.mark.parametrize("name", [WRITTEN_NAME, "v{}.png"])
@pytest.mark.parametrize(
    "text", ['{"rig": "plane", "grid": "square"}', "[1, 2]", '{"meta": 1, "a": 2}']
)
def test_foreign_sidecar_is_ignored(tmp_path, name, text):
    write_views(tmp_path, create_pattern(2, 2), name.format)
    (tmp_path / "lightfield.json").write_text(text)
    source = lfnf.read(tmp_path)
    assert (source.shape[:2], source.bit_depth, source.meta) == ((2, 2), 8, {})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"bit_depth": "ten"}', "bit_depth must be"),
        ('{"bit_depth": 8, "meta": []}', "meta must be"),
        ('{"grid": [0, 2]}', "grid must be"),
        ('{"bit_depth": 8,', "line 1 column"),
    ],
)
def test_error_names_the_sidecar_and_the_key(tmp_path, text, cause):
    write_views(tmp_path, create_pattern(2, 2), WRITTEN_NAME.format)
    (tmp_path / "lightfield.json").write_text(text)
    with pytest.raises(errors.SourceError, match=rf"lightfield\.json .*{cause}"):
        lfnf.read(tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "encoding", "key"),
    [
        ("lightfield.json", '{"grid": [2, 8]}', "utf-16", "grid"),
        ("parameters.cfg", "[a]\rnum_cams_x = 8\rnum_cams_y = 2\r", "utf-8", "num_cams_x"),
    ],
)
def test_declared_grid_applies_unless_the_names_declare_one(tmp_path, name, text, encoding, key):
    for directory, grid, view_name in (
        ("a", (2, 8), "{}"),
        ("b", (3, 2), "{1}_{2}"),
        ("c", (1, 17), "{}"),
    ):
        write_views(tmp_path / directory, create_pattern(*grid), f"{view_name}.bmp".format)
        (tmp_path / directory / name).write_bytes(text.encode(encoding))
    assert [lfnf.read(tmp_path / directory).shape[:2] for directory in "ab"] == [(2, 8), (3, 2)]
    with pytest.raises(errors.SourceError, match=f"{key} in .*{name}"):
        lfnf.read(tmp_path / "c")
