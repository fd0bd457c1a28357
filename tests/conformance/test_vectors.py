import ast
import warnings
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import lfnf
from lfnf import errors
from lfnf.conformance.cases import VECTOR_DIRECTORY, read_manifest, read_vector
from lfnf.conformance.decoders import DecoderOutput, DecoderStatus
from lfnf.conformance.evaluation import passes_case
from lfnf.conformance.requests import render_request
from lfnf.container.limits import LEVEL_LIMITS
from lfnf.decoder.backends.onnx.tile_decoder import load_coefficients
from lfnf.program.ops import OPCODES
from spec import plain
from tools.mutation.trials import group_cases, passes_cases
from tools.vectors import example
from tools.vectors.manifest import DIGESTS_PATH, SPEC_DIRECTORY, compute_digest, read_rule_titles

ENTRIES = read_manifest()
RULE_TITLES = dict(enumerate(read_rule_titles(), 1))
VALID_NAMES = [name for name, entry in ENTRIES.items() if "rule" not in entry]
WHOLE_NAMES = [name for name in VALID_NAMES if "whole" in ENTRIES[name]["requests"]]
INVALID_NAMES = [name for name, entry in ENTRIES.items() if "rule" in entry]
# These vectors break a second rule by accident. Others break their rules alone.
TWICE_INVALID_NAMES = {f"invalid-{rule:02}" for rule in (9, 10, 24, 25, 27, 28, 30, 32, 40, 57, 60)}
# Without its check, each of these takes the reference decoder minutes.
ENDLESS_NAMES = {"invalid-10-endless", "invalid-32-sum-wraps"}
# A file that breaks one of these has no meaning: it lacks a block, a symbol, a value or a position.
RULES_WITHOUT_A_DECODE = {15, 27, 29, 38, 44, 55, 56, 57, 58, 62, 67, 70}
# By rule number: the text to expect in an error message that does not quote the rule's title.
MESSAGE_OVERRIDES = {
    1: "signature",
    2: "version",
    3: "cut short",
    5: "checksum",
    6: "checksum",
    9: "newer lfnf",
    13: "newer lfnf",
}


def test_no_vector_has_changed():
    expected_digests = dict(line.split()[::-1] for line in DIGESTS_PATH.read_text().splitlines())
    assert {
        name: compute_digest(name, entry) for name, entry in ENTRIES.items()
    } == expected_digests


def test_each_rule_has_an_invalid_vector_and_one_just_inside():
    assert {ENTRIES[name]["rule"] for name in INVALID_NAMES} == RULE_TITLES.keys()
    inside_rules = {rule for entry in ENTRIES.values() for rule in entry.get("inside", ())}
    assert inside_rules == RULE_TITLES.keys()


def test_reference_decoder_rejects_each_invalid_vector_for_its_rule(cases_by_name):
    for name in INVALID_NAMES:
        with pytest.raises(plain.Invalid) as error:
            plain.decode(cases_by_name[name].data, "request" in ENTRIES[name])
        assert error.value.rule == ENTRIES[name]["rule"], name


def test_built_in_decoder_rejects_each_invalid_vector_for_its_rule(cases_by_name, backend):
    for name in INVALID_NAMES:
        rule, is_prefix = ENTRIES[name]["rule"], "request" in ENTRIES[name]
        data, limits = cases_by_name[name].data, LEVEL_LIMITS[cases_by_name[name].level]
        with pytest.raises(lfnf.LfnfError) as error:
            np.asarray(lfnf.open(data, partial=is_prefix, backend=backend, limits=limits))
        message = str(error.value).lower().replace("too little of the file", "cut short")
        assert MESSAGE_OVERRIDES.get(rule, RULE_TITLES[rule].lower()) in message, name


def test_an_invalid_vector_breaks_its_rule_alone_and_would_otherwise_decode(cases_by_name):
    require, decoded_rules = plain.require, set()
    for name in set(INVALID_NAMES) - TWICE_INVALID_NAMES - ENDLESS_NAMES:
        entry, other_rules = ENTRIES[name], set()

        def require_other_rules(rule, condition, entry=entry):
            require(rule, condition or rule == entry["rule"])

        with (
            pytest.MonkeyPatch.context() as patch,
            warnings.catch_warnings(action="ignore"),
            suppress(LookupError, ValueError, TypeError, ZeroDivisionError, plain.struct.error),
        ):
            patch.setattr(plain, "require", require_other_rules)
            try:
                decoded = plain.decode(cases_by_name[name].data, "request" in entry)
                plain.render_request(decoded, {})
                decoded_rules.add(entry["rule"])
                assert decoded.level <= cases_by_name[name].level, name
            except plain.Invalid as error:
                other_rules = {error.rule} - {entry["rule"], *entry.get("also", ())}
        # A head that is truncated, or is not one frame, has no checksum or header to check.
        assert other_rules <= {3: {5}, 7: {8}}.get(entry["rule"], set()), name
    assert RULE_TITLES.keys() - decoded_rules == RULES_WITHOUT_A_DECODE


def test_reference_decoder_passes_each_valid_case(cases_by_name):
    for cases in group_cases(case for case in cases_by_name.values() if case.expected is not None):
        assert passes_cases(plain, cases), cases[0].name


def test_built_in_decoder_passes_each_valid_case(cases_by_name, backend):
    for name, case in cases_by_name.items():
        if case.expected is not None:
            is_prefix = case.request.get("partial", False)
            with lfnf.open(case.data, partial=is_prefix, backend=backend) as field:
                pixels = render_request(field, case.request)
            assert passes_case(case, DecoderOutput(DecoderStatus.DECODED, pixels)), name


def test_the_vectors_use_every_operation(cases_by_name):
    programs = "".join(
        "".join(lfnf.open(cases_by_name[name].data).info().program) for name in WHOLE_NAMES
    )
    assert all(f"{op.__name__.lower()}(" in programs for op in OPCODES.values())


@pytest.mark.parametrize("name", VALID_NAMES)
def test_stored_indices_and_level_match_the_built_in_decoder(name):
    data, level = read_vector(name, ENTRIES[name]), ENTRIES[name]["level"]
    field = lfnf.open(data, partial=True, backend="onnx", limits=LEVEL_LIMITS[level])
    stored = np.load(VECTOR_DIRECTORY / f"{name}.npz")
    tile_store = field._get_colour_renderer(field.dtype).tile_store
    for tensor_index, tensor in field._header.plane_tensors.items():
        if (expected_indices := stored.get(f"indices_{tensor_index}")) is not None:
            *coordinates, values = load_coefficients(tile_store, tensor_index)
            assert len(values) == np.count_nonzero(expected_indices)
            np.testing.assert_allclose(
                values, tensor.codebook.dequantise(expected_indices)[*coordinates], rtol=1e-6
            )
    if level > 1:
        with pytest.raises(errors.LimitError):
            lfnf.open(data, limits=LEVEL_LIMITS[level - 1])


@pytest.mark.parametrize("name", [name for name in WHOLE_NAMES if not name.startswith("level-2-")])
def test_prefetched_pixels_match_the_stored_decode(cases_by_name, name, backend):
    case = cases_by_name[name]
    rays = np.random.default_rng(0).integers(case.expected.shape[:4], size=(20, 4))
    tolerance = max(1, 2**case.bit_depth // 512)
    with lfnf.open(case.data, backend=backend) as field:
        field.prefetch()
        for pixels, count in (field.pixels(rays), 20), ([field[*ray] for ray in rays[:3]], 3):
            expected = case.expected[*rays[:count].T]
            np.testing.assert_allclose(np.float32(pixels), expected, atol=tolerance)


def test_the_example_in_the_specification_is_the_vector():
    assert (SPEC_DIRECTORY / "example.md").read_text() == example.format_page()
    assert (VECTOR_DIRECTORY / "example.lfnf").read_bytes() == example.create_example_file()


def test_reference_decoder_does_not_import_the_package():
    nodes = list(ast.walk(ast.parse(Path(plain.__file__).read_text())))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert "numpy" in names
    assert not [name for name in names if name.startswith(("lfnf", "tools"))]
