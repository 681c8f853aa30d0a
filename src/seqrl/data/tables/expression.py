"""A reward written as arithmetic over columns. NumPy computes it; it is never run as code."""

import ast
import re
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np

from seqrl.errors import SeqrlError

# For each column: its numbers, or its codes and those of a label.
Values = Mapping[str, tuple[np.ndarray, Callable[[str], list[int]]]]

LONGEST_EXPRESSION = 2000
OPERATORS: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Not: np.logical_not,
    ast.And: np.logical_and,
    ast.Or: np.logical_or,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
FUNCTIONS: dict[str, tuple[Any, int]] = {
    "abs": (np.abs, 1),
    "sqrt": (np.sqrt, 1),
    "exp": (np.exp, 1),
    "log": (np.log, 1),
    "min": (np.minimum, 2),
    "max": (np.maximum, 2),
    "clip": (np.clip, 3),
    "where": (np.where, 3),
}
Term = Callable[[Values], Any]


class Expression:
    def __init__(self, text: str) -> None:
        self.text = text
        self.labels: list[tuple[str, str]] = []  # each column, and a text that it is compared with
        self.columns: dict[str, bool] = {}  # each name, and whether it is compared with text
        quoted = re.sub(r"`([^`]*)`", lambda name: repr(name[1]), text.strip())
        try:
            if len(text) > LONGEST_EXPRESSION:
                raise SyntaxError
            self._term = self._compile(ast.parse(quoted.replace("^", "**"), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise self._refusal(text) from None

    def __call__(self, values: Values) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._term(values)

    def _compile(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(int() | float() as number):
                constant = np.float64(number)
                return lambda values: constant
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as op], [ast.Constant(str() as label)]):
                self.labels.append((column := self._column(left, text=True), label))
                return self._apply(OPERATORS[type(op)], [_matches(column, label), lambda _: 1])
            case ast.Name() | ast.Attribute() | ast.Constant(str()):
                column = self._column(node, text=False)
                return lambda values: values[column][0]
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return self._apply(OPERATORS[type(op)], [*map(self._compile, (left, right))])
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return self._apply(OPERATORS[type(op)], [self._compile(operand)])
            case ast.BoolOp(op, operands):
                return self._join(OPERATORS[type(op)], [*map(self._compile, operands)])
            case ast.Compare(left, ops, rest) if all(type(op) in OPERATORS for op in ops):
                terms = [*map(self._compile, (left, *rest))]
                tests = [
                    self._apply(OPERATORS[type(x)], terms[i : i + 2]) for i, x in enumerate(ops)
                ]
                return self._join(np.logical_and, tests)
            case ast.Call(ast.Name(name), arguments, []) if name.lower() in FUNCTIONS:
                function, count = FUNCTIONS[name.lower()]
                if len(arguments) == count:
                    return self._apply(function, [*map(self._compile, arguments)])
        raise self._refusal(ast.unparse(node))

    def _column(self, node: ast.expr, text: bool) -> str:
        name = str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
        self.columns[name] = text
        return name

    def _join(self, function: Any, terms: list[Term]) -> Term:
        return reduce(lambda first, second: self._apply(function, [first, second]), terms)

    @staticmethod
    def _apply(function: Any, terms: list[Term]) -> Term:
        return lambda values: np.asarray(function(*(term(values) for term in terms)), np.float64)

    def _refusal(self, part: str) -> SeqrlError:
        return SeqrlError(
            f"The reward expression cannot hold {part[:80]!r}. Use columns (odd names in "
            "`backticks`), numbers, + - * / % **, comparisons, and, or, not, abs(x), sqrt(x), "
            "exp(x), log(x), min(a, b), max(a, b), clip(x, low, high) and where(test, a, b)."
        )


def _matches(column: str, label: str) -> Term:
    return lambda values: np.isin(values[column][0], values[column][1](label))
