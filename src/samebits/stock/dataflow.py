"""Fingerprints how a function's results follow from its parameters, whatever its locals are called.

Counting operations would miss one that has moved to another value, such as a clamp.
"""

import ast
from collections.abc import Callable, Iterable

from ..support.files import content_hash

Values = dict[str, str]  # The fingerprint of what each local variable holds.


def fingerprint(function: ast.FunctionDef, is_idle: Callable[[ast.AST], bool]) -> str:
    """Returns a short hash. Statements that are idle, and values that go unused, do not count."""
    return _Flow(is_idle).of_function(function, {})[:12]


class _Flow:
    def __init__(self, is_idle: Callable[[ast.AST], bool]) -> None:
        self._is_idle = is_idle

    def of_function(self, function: ast.FunctionDef, outer: Values) -> str:
        parameters = (node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg))
        values = outer | {
            name: f"{len(outer) > 0} {place}" for place, name in enumerate(parameters)
        }
        return content_hash(self._run(function.body, values))

    def _run(self, statements: Iterable[ast.stmt], values: Values) -> list[object]:
        """Updates the values, and returns the effects: what is returned, stored or called alone."""
        effects: list[object] = []
        for statement in statements:
            if self._is_idle(statement):
                continue
            match statement:
                case ast.Assign(targets=targets, value=value):
                    found = _of(value, values)
                    effects += [e for target in targets for e in _store(target, found, values)]
                case ast.AnnAssign(value=ast.expr() as value):
                    effects += _store(statement.target, _of(value, values), values)
                case ast.AugAssign():  # It may write in place.
                    effects.append(found := _of(statement, values))
                    effects += _store(statement.target, found, values)
                case ast.FunctionDef():
                    values[statement.name] = self.of_function(statement, values)
                case ast.If() | ast.While():
                    effects += self._branch(_of(statement.test, values), statement, values)
                case ast.For():
                    effects += _store(
                        statement.target, found := _of(statement.iter, values), values
                    )
                    effects += self._branch(found, statement, values)
                case ast.With():
                    effects += [_of(item.context_expr, values) for item in statement.items]
                    effects += self._run(statement.body, values)
                case _:
                    effects.append(_of(statement, values))
        return effects

    def _branch(
        self, test: str, node: ast.If | ast.While | ast.For, values: Values
    ) -> list[object]:
        taken, other = dict(values), dict(values)
        effects = [self._run(node.body, taken), self._run(node.orelse, other)]
        for name in taken | other:
            either = taken.get(name), other.get(name)
            values[name] = taken[name] if either[0] == either[1] else content_hash([test, *either])
        return [[test, *effects]] if any(effects) else []


def _store(target: ast.expr, value: str, values: Values) -> list[object]:
    """Assigns to a target. Returns the effect, if that is an item or an attribute."""
    if isinstance(target, ast.Name):
        values[target.id] = value
        return []
    if isinstance(target, ast.Tuple | ast.List):
        parts = ((each, content_hash([value, place])) for place, each in enumerate(target.elts))
        return [effect for each, part in parts for effect in _store(each, part, values)]
    if isinstance(target, ast.Starred):
        return _store(target.value, value, values)
    return [[_of(target, values), value]]


def _of(node: ast.AST, values: Values) -> str:
    match node:
        case ast.Name():
            return values.get(node.id, node.id)
        case ast.Constant():
            return ascii(node.value)
        case ast.keyword():  # An argument may be passed by name or by place.
            return _of(node.value, values)
        case ast.JoinedStr():  # Its parts differ between Pythons.
            return "text"
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            values = dict(values)
            for each in node.generators:
                _store(each.target, _of(each.iter, values), values)
    children = (
        each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr_context)
    )
    return content_hash(
        [type(node).__name__, getattr(node, "attr", ""), *(_of(each, values) for each in children)]
    )
