import ast
import json
from fnmatch import fnmatchcase

import pytest

from tools.mutation import __main__ as mutation
from tools.mutation import trials
from tools.mutation.mutants import MutableModule

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork")  # other tests leave idle threads
SOURCE = """
LIMIT = 2**3
def check_size(size):
    require(7, 1 <= size <= LIMIT and size % 2)
"""


@pytest.fixture(scope="module")
def reference_decoder():
    return mutation.load_reference_decoder()


def get_keys(source):
    return [mutant.key for mutant in MutableModule(source, "<test>").mutants]


def test_each_constant_comparison_bound_clause_and_check_has_mutants():
    keys = get_keys(SOURCE)
    assert {
        "LIMIT: 2 ** {3 => 4}",
        "check_size: {1 => 0} <= size <= LIMIT",
        "check_size: {1 <= size <= LIMIT => 1 <= size < LIMIT}",
        "check_size: {1 <= size <= LIMIT => 1 <= size <= LIMIT + 1}",
        "check_size: {1 <= size <= LIMIT => size <= LIMIT}",
        "check_size: {1 <= size <= LIMIT and size % 2 => size % 2}",
        "check_size: {require(7, 1 <= size <= LIMIT and size % 2) => None}",
    } < set(keys)
    assert not [key for key in keys if "{7 =>" in key]


def test_keys_do_not_depend_on_lines_or_on_other_statements():
    longer_source = "X = 1\n" + SOURCE.replace("    require", "    size += 2\n\n    require")
    assert set(get_keys(SOURCE)) < set(get_keys(longer_source))


def test_a_mutant_changes_only_the_module_that_it_loads():
    module = MutableModule(SOURCE, "<test>")
    assert [module.load(mutant).LIMIT for mutant in module.mutants[:4]] == [1, 27, 4, 16]
    assert module.load().LIMIT == 8
    assert ast.dump(module.tree) == ast.dump(ast.parse(SOURCE))


def test_each_listed_mutant_exists(reference_decoder):
    keys = [mutant.key for mutant in reference_decoder.mutants]
    assert len(set(keys)) == len(keys)
    assert mutation.read_equivalent_keys() - set(keys) == set()


def test_a_mutant_that_loops_is_killed_by_the_timeout(monkeypatch, cases_by_name):
    source = """
class Invalid(Exception): pass
def decode(data, partial):
    while False: pass
    raise Invalid
"""
    monkeypatch.setattr(trials, "VECTOR_TIMEOUT_SECONDS", 0.05)
    module = MutableModule(source, "<test>")
    [trial] = trials.create_trials(module, [cases_by_name["invalid-01"]])
    assert trials.find_killer(module, module.mutants[0], [trial]) == (trial, True)


def test_tool_lists_survivors_until_vectors_kill_them(
    tmp_path, capsys, monkeypatch, cases_by_name, reference_decoder
):
    def run_tool(*patterns):
        cases = [c for n, c in cases_by_name.items() if any(fnmatchcase(n, p) for p in patterns)]
        monkeypatch.setattr(mutation, "load_vector_cases", lambda: cases)
        status = mutation.main(["check_passes", "--results", str(tmp_path / "results.json")])
        return status, capsys.readouterr().out, json.loads((tmp_path / "results.json").read_text())

    monkeypatch.setattr(mutation, "load_reference_decoder", lambda: reference_decoder)
    key = "check_passes: 1 <= len(divisors) <= {8 => 9}"
    status, output, first_results = run_tool("eight-passes")
    assert status == 3
    assert f"survives: {key}\n" in output
    assert "{8 => 7}" not in output
    status, output, results = run_tool("eight-passes", "invalid-3[45]-small-*", "invalid-36-*")
    assert (status, output.count("survives")) == (0, 0)
    assert results[key]["case"] == "invalid-34-small-nine"
    killed_results = {key: result for key, result in first_results.items() if "killer" in result}
    assert killed_results.items() < results.items()
    assert mutation.main(["no_such_function"]) == 1
