"""Summarize a Python file by its syntax tree. The result is the same in every supported version of Python."""

import ast
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

# Fields that record only how the source is spelled (`u""`, a t-string's text), or when an import executes.
_IGNORED_FIELDS = frozenset({"kind", "str", "type_comment", "type_ignores", "simple", "is_lazy"})


class SourceSummary(NamedTuple):
    """The `digest` of a file's syntax tree, and its `imports` as dotted names. A relative import starts with dots."""

    digest: str
    imports: list[str]


def summarize_source(source: bytes) -> SourceSummary:
    """Return the summary of `source`, which comments, docstrings and formatting do not affect."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return SourceSummary(hashlib.sha256(source).hexdigest(), [])  # It cannot have been imported.
    return SourceSummary(hashlib.sha256(" ".join(_iterate_tokens(tree)).encode()).hexdigest(), _list_imports(tree))


def _iterate_tokens(tree: ast.AST) -> Iterator[str]:
    """Serialize `tree`. Unlike `ast.dump`, omit empty fields, since new versions of Python add optional fields."""
    pending: list[object] = [tree]
    while pending:
        value = pending.pop()
        if isinstance(value, ast.AST):
            fields = {
                name: [item for item in field if not _is_no_op(item)] if isinstance(field, list) else field
                for name, field in sorted(ast.iter_fields(value))
                if name not in _IGNORED_FIELDS
            }
            fields = {name: field for name, field in fields.items() if field is not None and field != []}
            yield f"{type(value).__name__}({','.join(fields)})"
            pending += fields.values()
        elif isinstance(value, list):
            yield f"[{len(value)}]"
            pending += value
        else:
            # `repr` depends on the version of Unicode for a string, and limits the digits of an integer.
            yield hex(value) if type(value) is int else ascii(value)


def _is_no_op(node: object) -> bool:
    """Return whether `node` is `pass`, or a constant as a statement: a docstring or `...`."""
    return isinstance(node, ast.Pass) or (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def _list_imports(tree: ast.AST) -> list[str]:
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = "." * node.level + (f"{node.module}." if node.module else "")
            names += [prefix + alias.name for alias in node.names]
    return names
