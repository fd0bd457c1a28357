"""Mutate spec/plain.py, and list the mutants that pass every conformance case.

The exit status is 3 if one survives that equivalent.toml does not list, or if that file lists one
that is killed or does not exist. Results are stored, so a second run tries only new vectors on the
survivors. After a change to spec/plain.py, each mutant first gets the vector that killed it before.

examples:
  python -m tools.mutation
  python -m tools.mutation check_tensor 'Reader.*'    only these functions or constants
  python -m tools.mutation --equivalent               also check that the listed mutants survive
"""

import argparse
import hashlib
import json
import sys
import tomllib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from lfnf.cli.parser import CheckFailedError, CommandParser, show_progress_bar
from lfnf.common import files
from lfnf.conformance.cases import load_vector_cases
from lfnf.errors import ArgumentError
from spec import plain
from tools.mutation.mutants import MutableModule, Mutant
from tools.mutation.trials import Trial, create_trials, find_infected_keys, find_killer

EQUIVALENT_PATH = Path(__file__).with_name("equivalent.toml")
# By a mutant's key: `source`, a digest of the unmutated module; and either `passed`, the digests of
# the trials, or `killer`, that of one which it failed, with its `case` and whether it `timed_out`.
Results = dict[str, dict[str, Any]]


def load_reference_decoder() -> MutableModule:
    return MutableModule(Path(plain.__file__).read_text("utf-8"), "<plain.py>")


def read_equivalent_keys() -> set[str]:
    """Return the keys of the mutants that no vector can kill."""
    groups = tomllib.loads(EQUIVALENT_PATH.read_text("utf-8"))["group"]
    return {key for group in groups for key in group["mutants"]}


def run_mutants(
    module: MutableModule, mutants: Sequence[Mutant], trials: Sequence[Trial], results: Results
) -> Iterator[tuple[int, int]]:
    """Bring the `results` of `mutants` up to date for `trials`, and yield the progress."""
    source_digest = hashlib.sha256(module.source.encode()).hexdigest()[:12]
    digests, untried_digests = {trial.digest for trial in trials}, {}
    for mutant in mutants:
        result = results.get(mutant.key, {})
        if result.get("source") != source_digest:
            untried_digests[mutant.key] = digests
        elif result.get("killer") not in digests:
            untried_digests[mutant.key] = digests.difference(result.get("passed", ()))
    mutants = [mutant for mutant in mutants if untried_digests.get(mutant.key)]
    trials = [t for t in trials if any(t.digest in untried for untried in untried_digests.values())]
    infected_keys, step_count = {}, len(trials) + len(mutants)
    for trial, keys in zip(trials, find_infected_keys(module, mutants, trials), strict=True):
        infected_keys[trial.digest] = keys
        yield len(infected_keys), step_count
    # The latest killer of a mutant in the same function is the most likely to kill the next.
    ranks_by_function = defaultdict[str, dict[str, int]](dict)
    for rank, mutant in enumerate(mutants, 1):
        previous_killer = results.get(mutant.key, {}).get("killer")
        ranks = ranks_by_function[mutant.function] | {previous_killer: rank}
        candidates = [
            trial
            for trial in sorted(trials, key=lambda trial: -ranks.get(trial.digest, 0))
            if trial.digest in untried_digests[mutant.key]
            and mutant.key in infected_keys[trial.digest]
        ]
        if kill := find_killer(module, mutant, candidates):
            killer, timed_out = kill
            ranks_by_function[mutant.function][killer.digest] = rank
            result = {"killer": killer.digest, "case": killer.cases[0].name, "timed_out": timed_out}
        else:
            result = {"passed": sorted(digests)}
        results[mutant.key] = {"source": source_digest} | result
        yield len(trials) + rank, step_count


def _select_mutants(module: MutableModule, patterns: Sequence[str]) -> list[Mutant]:
    functions = {mutant.function for mutant in module.mutants}
    selected_functions = set[str]()
    for pattern in patterns:
        if not (matches := {name for name in functions if fnmatchcase(name, pattern)}):
            raise ArgumentError(f"no function or constant with a mutant matches {pattern!r}")
        selected_functions |= matches
    return [mutant for mutant in module.mutants if mutant.function in selected_functions]


def _read_results(path: Path) -> Results:
    try:
        return json.loads(path.read_bytes()) if path.exists() else {}
    except (OSError, ValueError) as error:
        raise ArgumentError(f"--results: cannot read {path}: {error}") from error


def measure_vectors(args: argparse.Namespace) -> None:
    module, equivalent_keys = load_reference_decoder(), read_equivalent_keys()
    selected = _select_mutants(module, args.functions or ["*"])
    mutants = [m for m in selected if args.equivalent or m.key not in equivalent_keys]
    results = _read_results(args.results)
    with files.translate_write_errors(args.results):
        args.results.parent.mkdir(parents=True, exist_ok=True)
    files.check_writable(args.results, force=True)
    trials = create_trials(module, load_vector_cases())
    try:
        with show_progress_bar("Mutants") as progress:
            for done_count, total_count in run_mutants(module, mutants, trials, results):
                progress(done_count, total_count)
    finally:  # an interrupted run resumes
        with files.create_file(args.results, force=True) as temporary_path:
            temporary_path.write_text(json.dumps(results))
    killed = {m.key: results[m.key] for m in mutants if "killer" in results[m.key]}
    survivors = [m.key for m in mutants if m.key not in killed and m.key not in equivalent_keys]
    wrongly_listed = sorted(equivalent_keys & killed.keys())
    missing = sorted(equivalent_keys.difference(mutant.key for mutant in module.mutants))
    for key in survivors:
        print(f"survives: {key}")
    for key in wrongly_listed:
        print(f"listed, but killed by {killed[key]['case']}: {key}")
    for key in missing:
        print(f"listed, but not a mutant: {key}")
    timeout_count = sum(result["timed_out"] for result in killed.values())
    listed_count = len(selected) - len(killed) - len(survivors)
    print(
        f"{len(selected)} mutants: {len(killed)} killed, {timeout_count} of them by a timeout; "
        f"{listed_count} listed as equivalent; {len(survivors)} survive"
    )
    if survivors or wrongly_listed or missing:
        raise CheckFailedError(f"add vectors, or correct {EQUIVALENT_PATH.name}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser("tools.mutation", *__doc__.split("examples:"))
    add = parser.add_argument
    add("functions", nargs="*", metavar="NAME", help="glob patterns of functions and constants")
    add("--equivalent", action="store_true", help="check that the listed mutants survive")
    add(
        "--results",
        type=Path,
        default=Path("results", "mutation.json"),
        metavar="FILE",
        help="where results are stored (default: %(default)s)",
    )
    return parser.run_command(measure_vectors, argv)


if __name__ == "__main__":
    sys.exit(main())
