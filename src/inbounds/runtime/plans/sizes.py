"""Integers that remember how they were computed, so that a plan can do the same for other sizes.

Each lives in a numbered *register*. The first registers hold facts about a call's tensors, and each
instruction fills one more. A comparison gives a plain bool, and adds an instruction that requires
the same answer from any call that would use the plan.
"""

import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple


class Operation(enum.IntEnum):
    """`player.c` has the same list."""

    CONSTANT = 0
    ADD = 1
    SUBTRACT = 2
    MULTIPLY = 3
    DIVIDE = 4
    MAXIMUM = 5
    REQUIRE_LESS = 6
    REQUIRE_AT_MOST = 7
    REQUIRE_EQUAL = 8
    REQUIRE_UNEQUAL = 9


_FUNCTIONS: dict[Operation, Callable[[int, int], int]] = {
    Operation.ADD: operator.add,
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.DIVIDE: operator.floordiv,
    Operation.MAXIMUM: max,
    Operation.REQUIRE_LESS: operator.lt,
    Operation.REQUIRE_AT_MOST: operator.le,
    Operation.REQUIRE_EQUAL: operator.eq,
    Operation.REQUIRE_UNEQUAL: operator.ne,
}


class Instruction(NamedTuple):
    operation: Operation
    left: int  # a register, or the value of a constant
    right: int = 0


def evaluate(instructions: Sequence[Instruction], facts: Sequence[int]) -> list[int] | None:
    """Every register's value, or None if these facts fail a requirement."""
    values = list(facts)
    for operation, left, right in instructions:
        if operation is Operation.CONSTANT:
            values.append(left)
            continue
        values.append(_FUNCTIONS[operation](values[left], values[right]))
        if values[-1] is False:
            return None
    return values


class Arithmetic:
    """The instructions of one trace, and their results for the call that is being traced."""

    def __init__(self, facts: Sequence[int]) -> None:
        self.values = list(facts)
        self.facts = [Size(self, register) for register in range(len(facts))]
        self.instructions: list[Instruction] = []
        self._registers: dict[Instruction, int] = {}

    def register_of(self, number: "Size | int") -> int:
        if isinstance(number, Size):
            return number.register
        return self._add(Instruction(Operation.CONSTANT, int(number)), int(number))

    def value_of(self, number: "Size | int") -> int:
        """Its value in the traced call. No branch may depend on this, since nothing requires it."""
        return self.values[number.register] if isinstance(number, Size) else number

    def compute(self, operation: Operation, left: "Size | int", right: "Size | int") -> "Size":
        value = _FUNCTIONS[operation](self.value_of(left), self.value_of(right))
        instruction = Instruction(operation, self.register_of(left), self.register_of(right))
        return Size(self, self._add(instruction, value))

    def is_less(self, left: "Size | int", right: "Size | int") -> bool:
        if self.value_of(left) < self.value_of(right):
            self.compute(Operation.REQUIRE_LESS, left, right)
            return True
        self.compute(Operation.REQUIRE_AT_MOST, right, left)
        return False

    def is_equal(self, left: "Size | int", right: "Size | int") -> bool:
        equal = self.value_of(left) == self.value_of(right)
        if self.register_of(left) != self.register_of(right):
            requirement = Operation.REQUIRE_EQUAL if equal else Operation.REQUIRE_UNEQUAL
            self.compute(requirement, left, right)
        return equal

    def _add(self, instruction: Instruction, value: int) -> int:
        if instruction not in self._registers:
            self._registers[instruction] = len(self.values)
            self.instructions.append(instruction)
            self.values.append(value)
        return self._registers[instruction]


def _method(operation: Operation, *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Size", other: object) -> Any:
        if not isinstance(other, Size | int):
            return NotImplemented
        left, right = (other, self) if is_reflected else (self, other)
        return self.arithmetic.compute(operation, left, right)

    return method


class Size:
    """Acts as an int. Where Python needs a real one, as in `range`, the plan is tied to its value.

    >>> arithmetic = Arithmetic([10])
    >>> blocks = (arithmetic.facts[0] + 3) // 4
    >>> blocks > 1
    True
    >>> evaluate(arithmetic.instructions, [100])[blocks.register]
    25
    >>> evaluate(arithmetic.instructions, [2]) is None
    True
    """

    __slots__ = ("arithmetic", "register")

    def __init__(self, arithmetic: Arithmetic, register: int) -> None:
        self.arithmetic, self.register = arithmetic, register

    __add__ = __radd__ = _method(Operation.ADD)
    __mul__ = __rmul__ = _method(Operation.MULTIPLY)
    __sub__ = _method(Operation.SUBTRACT)
    __rsub__ = _method(Operation.SUBTRACT, is_reflected=True)
    __floordiv__ = _method(Operation.DIVIDE)
    __rfloordiv__ = _method(Operation.DIVIDE, is_reflected=True)

    def __neg__(self) -> "Size":
        return 0 - self

    def __mod__(self, other: "Size | int") -> "Size":
        return self - self // other * other

    def __rmod__(self, other: int) -> "Size":
        return other - other // self * self

    def __lshift__(self, bits: int) -> "Size":
        return self * (1 << bits)

    def __and__(self, other: "Size | int") -> int:
        return int(self) & int(other)

    def __lt__(self, other: "Size | int") -> bool:
        return self.arithmetic.is_less(self, other)

    def __gt__(self, other: "Size | int") -> bool:
        return self.arithmetic.is_less(other, self)

    def __le__(self, other: "Size | int") -> bool:
        return not self > other

    def __ge__(self, other: "Size | int") -> bool:
        return not self < other

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Size | int) and self.arithmetic.is_equal(self, other)

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        value = self.arithmetic.value_of(self)
        self.arithmetic.compute(Operation.REQUIRE_EQUAL, self, value)
        return value

    def __hash__(self) -> int:
        return hash(int(self))

    def bit_length(self) -> int:
        """For a size that is not negative. It ties the plan to one power of two."""
        bits = self.arithmetic.value_of(self).bit_length()
        self.arithmetic.compute(Operation.REQUIRE_AT_MOST, (1 << bits) >> 1, self)
        self.arithmetic.compute(Operation.REQUIRE_LESS, self, 1 << bits)
        return bits

    def __repr__(self) -> str:
        return str(self.arithmetic.value_of(self))
