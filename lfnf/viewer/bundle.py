"""The page's modules as one script, for a page that may make no request."""

import posixpath
import re
from importlib import resources

_IMPORT = re.compile(r'^import (\{[^}]*\}) from "([^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export (?=(?:async function|function|const|class) (\w+))", re.MULTILINE)
_INDENT_OR_COMMENT = re.compile(r"^ *(//.*\n)?|(?<=;) // .*", re.MULTILINE)


def read_page_file(path: str) -> str:
    """Return the text of the file at `path` within the page's directory."""
    return (resources.files(__package__) / "page" / path).read_text("utf-8")


def bundle_modules(entry_path: str) -> str:
    """Return the module at `entry_path` and those that it imports, each in its own scope.

    They may use only named imports and exported declarations, and have no cycles.
    """
    definitions: dict[str, str] = {}  # by path, in the order of evaluation

    def add_module(path: str) -> None:
        def replace_import(match: re.Match[str]) -> str:
            dependency = posixpath.normpath(posixpath.join(posixpath.dirname(path), match[2]))
            if dependency not in definitions:
                add_module(dependency)
            return f'const {match[1]} = modules["{dependency}"];'

        source = _IMPORT.sub(replace_import, read_page_file(path))
        body = _INDENT_OR_COMMENT.sub("", _EXPORT.sub("", source))
        exports = ", ".join(_EXPORT.findall(source))
        definitions[path] = f'modules["{path}"] = (() => {{\n{body}return {{ {exports} }};\n}})();'

    add_module(entry_path)
    return "\n".join(["const modules = {};", *definitions.values()])
