"""The mutants of a module's source, each with a key that does not depend on line numbers."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, ModuleType

from tools.mutation.operators import get_replacements

EXCLUDED_FUNCTIONS = {"main"}  # the command line, which the cases do not go through
# By function: the index of its argument that is a rule's number. A decoder need not report it.
RULE_ARGUMENTS = {"require": 0, "Invalid": 0, "Reader": 1}
ANNOTATION_FIELDS = {"annotation", "returns"}
# These say too little on their own to be the expression in a key, unless they are long.
FRAGMENT_TYPES = ast.Constant | ast.Name | ast.Attribute | ast.Slice | ast.UnaryOp | ast.keyword
MAX_FRAGMENT_LENGTH = 20


@dataclass(frozen=True)
class Mutant:
    """One replacement of an expression."""

    key: str  # "function: expression", in which {old => new} marks the replacement
    function: str  # or `Class.method`, or the name of a module's constant
    path: tuple[ast.AST, ...]  # from a statement of the module down to the replaced node
    replacement: ast.expr


@contextmanager
def replace_child(parent: ast.AST, child: ast.AST, replacement: ast.AST) -> Iterator[None]:
    """Put `replacement` in place of `child` within the block."""
    for name, value in ast.iter_fields(parent):
        if value is child:
            setattr(parent, name, replacement)
            break
        if isinstance(value, list) and child in value:
            setattr(parent, name, [replacement if item is child else item for item in value])
            break
    try:
        yield
    finally:
        setattr(parent, name, value)


def _iterate_paths(path: tuple[ast.AST, ...]) -> Iterator[tuple[ast.AST, ...]]:
    """Yield `path` and the path of each node below it that may be mutated."""
    yield path
    node, excluded = path[-1], [getattr(path[-1], name, None) for name in ANNOTATION_FIELDS]
    if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in RULE_ARGUMENTS:
        excluded.append(node.args[RULE_ARGUMENTS[name]])
    for child in ast.iter_child_nodes(node):
        if child not in excluded:
            yield from _iterate_paths((*path, child))


def _iterate_definitions(tree: ast.Module) -> Iterator[tuple[str, tuple[ast.AST, ...]]]:
    """Yield the name and the path of each function, method and constant."""
    for node in tree.body:
        match node:
            case ast.FunctionDef(name) if name not in EXCLUDED_FUNCTIONS:
                yield name, (node,)
            case ast.ClassDef(name):
                methods = (item for item in node.body if isinstance(item, ast.FunctionDef))
                yield from ((f"{name}.{method.name}", (node, method)) for method in methods)
            case ast.Assign([ast.Name(name)]) if name.isupper():
                yield name, (node,)


def _find_context(path: tuple[ast.AST, ...], text_counts: Counter[str]) -> ast.AST:
    """Return the smallest node around the end of `path` that is unique in its function."""
    context = path[-1]
    if isinstance(context, ast.Constant) and len(str(context.value)) > MAX_FRAGMENT_LENGTH:
        return context
    for parent in reversed(path[:-1]):
        is_unique = text_counts[ast.unparse(context)] == 1
        if is_unique and not isinstance(context, FRAGMENT_TYPES):
            break
        if isinstance(getattr(parent, "body", None), list) or isinstance(parent, ast.Match):
            break  # a compound statement would bring in its body
        context = parent
    return context


def _format_change(path: tuple[ast.AST, ...], context: ast.AST, replacement: ast.expr) -> str:
    change = f"{{{ast.unparse(path[-1])} => {ast.unparse(replacement)}}}"
    if context is path[-1]:
        return change
    with replace_child(path[-2], path[-1], ast.Name(change)):
        return ast.unparse(context).strip()


class MutableModule:
    """The module with the text `source`, and its `mutants`. `file_name` appears in its code."""

    def __init__(self, source: str, file_name: str) -> None:
        self.source, self.file_name, self.tree = source, file_name, ast.parse(source)
        self._code_objects = {node: self._compile_statement(node) for node in self.tree.body}
        self.mutants: list[Mutant] = []
        for function, definition_path in _iterate_definitions(self.tree):
            paths, key_counts = list(_iterate_paths(definition_path)), Counter[str]()
            text_counts = Counter(ast.unparse(path[-1]) for path in paths)
            for path in paths:
                for replacement in get_replacements(path[-1]):
                    context = _find_context(path, text_counts)
                    key = f"{function}: {_format_change(path, context, replacement)}"
                    key_counts[key] += 1
                    key += f" #{key_counts[key]}" if key_counts[key] > 1 else ""
                    self.mutants.append(Mutant(key, function, path, replacement))

    def _compile_statement(self, statement: ast.AST) -> CodeType:
        module = ast.fix_missing_locations(ast.Module([statement]))
        return compile(module, self.file_name, "exec")

    def load(self, mutant: Mutant | None = None) -> ModuleType:
        """Execute the module, with the replacement of `mutant` if there is one, and return it."""
        code_objects, module = dict(self._code_objects), ModuleType("mutant")
        if mutant:
            with replace_child(*mutant.path[-2:], mutant.replacement):
                code_objects[mutant.path[0]] = self._compile_statement(mutant.path[0])
        for code in code_objects.values():
            exec(code, vars(module))
        return module
