"""Static analysis of a formula term's Python expression: the columns it references, and whether it is row-wise."""

import ast
import re
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

# Calls that are row-wise in all their arguments, in addition to NumPy's ufuncs.
_ROWWISE_FUNCTIONS = {"I", "abs", "pow", "round", "log", "log2", "log10", "exp", "exp2", "exp10"}
_ROWWISE_FUNCTIONS |= {"np.where", "np.select", "np.clip", "np.round", "np.around", "np.isclose", "np.nan_to_num"}
_ROWWISE_FUNCTIONS |= {"np.array", "np.asarray", "np.float64", "np.int64", "np.column_stack"}
_ROWWISE_METHODS = {"abs", "between", "clip", "fillna", "isna", "notna", "mask", "where", "round", "to_numpy"}
_ROWWISE_METHODS |= {"add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow"}
_ROWWISE_METHODS |= {"eq", "ne", "lt", "le", "gt", "ge"}
# Calls that are row-wise in their first argument if the other arguments are constants. Stateful transforms qualify
# because they reuse their fitted state.
_STATEFUL_TRANSFORMS = {"center", "scale", "standardize", "poly", "bs", "cc", "cr", "cs"}
_LOOKUP_FUNCTIONS = {"C", "hashed", "np.isin", "np.interp", "np.digitize", *_STATEFUL_TRANSFORMS}
_LOOKUP_METHODS = {"apply", "astype", "isin", "map", "replace"}


def find_referenced_columns(factors: Iterable[Any], available_columns: Collection[Any]) -> list[str]:
    """Return the sorted names of the columns that formulaic's ``factors`` reference.

    A factor that is a bare name is included even if it is not in ``available_columns``.
    """
    names = set()
    for factor in factors:
        if factor.eval_method.value == "lookup":
            names.add(factor.expr)
        elif factor.eval_method.value == "python":
            tree, aliases = _parse_expression(factor.expr)
            free_names = (aliases.get(alias, alias) for alias in _find_free_names(tree))
            names |= {name for name in free_names if name in available_columns}
    return sorted(names)


def can_depend_on_other_rows(factor: Any, available_columns: Collection[Any]) -> bool:
    """Return True if the value of ``factor`` in a row may depend on other rows, as in ``I(x > np.median(x))``.

    Evaluation on sample rows can't rule that out, so the result is True unless each operation is known to be row-wise.
    """
    if factor.eval_method.value != "python":
        return False
    tree, aliases = _parse_expression(factor.expr)
    columns = {alias for alias in _find_free_names(tree) if aliases.get(alias, alias) in available_columns}
    return not _is_rowwise(tree, columns)


def has_stateful_transform(factor: Any) -> bool:
    """Return True if ``factor`` calls a transform such as ``center``, which must be fitted to the entire column."""
    if factor.eval_method.value != "python":
        return False
    calls = (node for node in ast.walk(_parse_expression(factor.expr)[0]) if isinstance(node, ast.Call))
    return any(ast.unparse(call.func) in _STATEFUL_TRANSFORMS for call in calls)


def _parse_expression(expression: str) -> tuple[ast.expr, dict[str, str]]:
    """Parse ``expression`` with each quoted name replaced by an alias. Return the tree and the name of each alias."""
    aliases: dict[str, str] = {}

    def register_alias(match: re.Match[str]) -> str:
        identifier = f"_quoted_{len(aliases)}"
        aliases[identifier] = match["ticked"] or match["quoted"]
        return identifier

    quoted_name_pattern = r"""`(?P<ticked>[^`]+)`|\bQ\((?P<mark>["'])(?P<quoted>.+?)(?P=mark)\)"""
    return ast.parse(re.sub(quoted_name_pattern, register_alias, expression).strip(), mode="eval").body, aliases


def _find_free_names(node: ast.AST) -> set[str]:
    if isinstance(node, ast.Name):
        return {node.id}
    if isinstance(node, ast.Lambda):
        return _find_free_names(node.body).difference(argument.arg for argument in node.args.args)
    return set[str]().union(*map(_find_free_names, ast.iter_child_nodes(node)))


def _is_rowwise(node: ast.expr, columns: set[str]) -> bool:
    """Return True if each row of the value of ``node`` is known to depend only on the same row of ``columns``."""

    def are_constant(*expressions: ast.expr) -> bool:
        return not any(_find_free_names(expression) & columns for expression in expressions)

    def are_rowwise(*expressions: ast.expr) -> bool:
        return all(_is_rowwise(expression, columns) for expression in expressions)

    if are_constant(node):
        return True
    match node:
        case ast.Name():
            return True
        case ast.UnaryOp(operand=operand):
            return are_rowwise(operand)
        case ast.BinOp(left, operator, right):
            return not isinstance(operator, ast.MatMult) and are_rowwise(left, right)
        case ast.Compare(left, operators, comparators):
            has_membership_test = any(isinstance(operator, ast.In | ast.NotIn) for operator in operators)
            return not has_membership_test and are_rowwise(left, *comparators)
        case ast.List(elements) | ast.Tuple(elements):
            return are_rowwise(*elements)
        case ast.Attribute(column, "values") | ast.Attribute(ast.Attribute(column, "dt")):
            return are_rowwise(column)
        case ast.Subscript(ast.Attribute(column, "str"), index):
            return are_rowwise(column) and are_constant(index)
        case ast.Call(function, positional_arguments, keywords):
            arguments, name = [*positional_arguments, *(keyword.value for keyword in keywords)], ast.unparse(function)
            if name in _ROWWISE_FUNCTIONS or _is_elementwise_ufunc(name):
                return are_rowwise(*arguments)
            if name in _LOOKUP_FUNCTIONS:
                return are_rowwise(*arguments[:1]) and are_constant(*arguments[1:])
            match function, arguments:
                case ast.Attribute(_, "apply"), [ast.Constant(), *_]:  # A string names a method of the entire column.
                    return False
                case ast.Attribute(ast.Attribute(column, "str" | "dt"), method), _:
                    return method not in ("cat", "get_dummies") and are_rowwise(column) and are_constant(*arguments)
                case ast.Attribute(column, method), _ if method in _ROWWISE_METHODS:
                    return are_rowwise(column, *arguments)
                case ast.Attribute(column, method), _ if method in _LOOKUP_METHODS:
                    return are_rowwise(column) and are_constant(*arguments)
    return False


def _is_elementwise_ufunc(name: str) -> bool:
    function = vars(np).get(name.removeprefix("np.")) if name.startswith("np.") else None
    return isinstance(function, np.ufunc) and function.signature is None
