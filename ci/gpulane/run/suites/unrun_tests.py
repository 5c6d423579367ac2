"""Recognises a script that defines tests and never runs or heeds them, so that it always passes."""

import ast
import re
from collections.abc import Iterable, Iterator

# What may run tests without naming them: unittest.main, PyTorch's run_tests, a loop over globals().
_RUNNER = re.compile(
    r"main|run_?\w*tests?\w*|\w*Test(?:Runner|Loader|Program)|defaultTestLoader|Fire|run_path|run_module"
    r"|globals|locals|vars|dir|getmembers|modules|eval|exec|__subclasses__"
)
_DROPS_RESULT = re.compile(r"pytest\.main\(|unittest\.main\(.*\bexit=False")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def unrun_tests(source: bytes) -> list[str]:
    """Returns the tests that a script defines, if running it reaches none of them and checks nothing else."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):  # it is for a newer Python
        return []
    nodes = list(_on_import(module.body))
    definitions = {node.name: node for node in nodes if isinstance(node, _Definition)}
    tests = [name for name, node in definitions.items() if _is_test(node)]
    guarded = [node for node in nodes if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)]
    if any(isinstance(node, ast.Assert) for guard in guarded for node in _on_import(guard.body)):
        return []
    # A decorator of the script's own may put each test in a list that is run later.
    decorators = (node for test in tests for node in definitions[test].decorator_list)
    if guarded and any(isinstance(node, ast.Name) and node.id in definitions for node in decorators):
        return []
    waiting, seen = list(_names(nodes)), set()
    while waiting:
        name = waiting.pop()
        if name in tests or (name not in definitions and _RUNNER.fullmatch(name.lstrip("."))):
            return []
        if name in definitions and name not in seen:
            seen.add(name)
            body = list(ast.walk(definitions[name]))
            if guarded and any(isinstance(node, ast.Assert) for node in body):
                return []
            waiting += _names(body)
    return tests


def dropped_result(source: bytes) -> str | None:
    """Returns the call by which a script runs its tests, if it then exits with 0 whatever they say."""
    try:
        module = ast.parse(source)
    except (SyntaxError, ValueError):
        return None
    guards = [
        node for node in module.body if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
    ]
    statements = [*module.body, *(node for guard in guards for node in guard.body)]
    called = set(_names(_on_import(statements)))
    for function in module.body:
        statements += (
            function.body if isinstance(function, ast.FunctionDef) and function.name in called else []
        )
    calls = (ast.unparse(node) for node in statements if isinstance(node, ast.Expr))
    return next(filter(_DROPS_RESULT.match, calls), None)


def _on_import(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """Yields the nodes that run when the script does, and its definitions without their insides."""
    for node in nodes:
        yield node
        if not isinstance(node, _Definition) and not _only_registers(node):
            yield from _on_import(ast.iter_child_nodes(node))


def _only_registers(node: ast.AST) -> bool:
    """Whether it is a call such as PyTorch's `instantiate_device_type_tests(TestOps, globals())`."""
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2].startswith("instantiate_")


def _names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield f".{node.attr}"  # never one of the script's own definitions


def _is_test(node: _Definition) -> bool:
    if not isinstance(node, ast.ClassDef):
        return node.name.startswith("test")
    is_suite = node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
    return is_suite and any(isinstance(member, _Definition) and _is_test(member) for member in node.body)
