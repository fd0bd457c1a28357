"""Finds the inputs on which a mutant can differ from the original, in one run for all mutants.

The original is instrumented: beside each expression that has mutants, it evaluates their versions.
A mutant whose version always has the original's value is not *infected* by that input, and passes.
"""

import ast
import pickle
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from copy import deepcopy
from types import ModuleType
from typing import Any

from tools.mutation.mutants import MutableModule, Mutant, replace_child

# An expression with a side effect cannot be evaluated twice; its mutants are infected if it runs.
# If this misses one, mutants may be reported as survivors, but none as killed.
SIDE_EFFECT_PATTERN = re.compile(r":=|\b(read_\w+|update_\w+|append|pop|decompress|__init__)\(")


def _is_repeatable(node: ast.AST) -> bool:
    return (
        isinstance(node, ast.expr)
        and not isinstance(node, ast.Starred | ast.FormattedValue)
        and not isinstance(getattr(node, "ctx", None), ast.Store)
        and not SIDE_EFFECT_PATTERN.search(ast.unparse(node))
    )


def _evaluate_version(version: Callable[[], Any]) -> tuple[Any, Exception | None, object]:
    """Return the value or the exception, and a fingerprint that is equal only for the same one."""
    try:
        value = version()
    except Exception as error:
        return None, error, type(error)
    try:
        return value, None, pickle.dumps(value)
    except Exception:  # a generator or a local function
        return value, None, object()


class InfectionProbe:
    """The instrumented `decoder`. Running it adds keys of `mutants` to `infected_keys`."""

    def __init__(self, module: MutableModule, mutants: Iterable[Mutant]) -> None:
        self.infected_keys, self._is_probing = set[str](), False
        versions = defaultdict[ast.AST, dict[str, ast.expr]](dict)  # by the original expression
        for mutant in mutants:
            root = next(filter(_is_repeatable, mutant.path), node := mutant.path[-1])
            with replace_child(mutant.path[-2], node, mutant.replacement):
                versions[root][mutant.key] = deepcopy(mutant.replacement if root is node else root)
        tree = ast.fix_missing_locations(self._instrument_node(module.tree, versions))
        self.decoder = ModuleType("instrumented")
        vars(self.decoder).update(_compare=self._compare_versions, _mark=self._mark_infected)
        exec(compile(tree, module.file_name, "exec"), vars(self.decoder))

    def _instrument_node(self, node: Any, versions: dict[ast.AST, dict[str, ast.expr]]) -> Any:
        """Return a copy of `node` in which each expression in `versions` is probed."""
        if isinstance(node, list):
            return [self._instrument_node(item, versions) for item in node]
        if not isinstance(node, ast.AST):
            return node
        fields = {name: self._instrument_node(v, versions) for name, v in ast.iter_fields(node)}
        clone = type(node)(**fields)
        if node not in versions:
            return clone
        keys = ast.Constant(tuple(versions[node]))
        if not _is_repeatable(node):
            return ast.BoolOp(ast.Or(), [ast.Call(ast.Name("_mark"), [keys]), clone])
        lambdas = [ast.Lambda(ast.arguments(), body) for body in (clone, *versions[node].values())]
        return ast.Call(ast.Name("_compare"), [keys, *lambdas])

    def _mark_infected(self, keys: tuple[str, ...]) -> None:
        if not self._is_probing:
            self.infected_keys.update(keys)

    def _compare_versions(
        self, keys: tuple[str, ...], original: Callable[[], Any], *versions: Callable[[], Any]
    ) -> Any:
        if self._is_probing or self.infected_keys.issuperset(keys):
            return original()
        value, error, fingerprint = _evaluate_version(original)
        self._is_probing = True  # the functions that a version calls get a mutant's arguments
        try:
            for key, version in zip(keys, versions, strict=True):
                if key not in self.infected_keys and _evaluate_version(version)[2] != fingerprint:
                    self.infected_keys.add(key)
        finally:
            self._is_probing = False
        if error:
            raise error
        return value
