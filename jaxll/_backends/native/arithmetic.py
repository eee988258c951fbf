"""Each elementwise primitive as LLVM instructions, with XLA's answers at the edges.

LLVM leaves undefined, or traps on, what XLA defines: division by zero, long shifts, floats that no
integer holds. Each is guarded here, so no value can crash a kernel.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import lax

from jaxll._backends.native import functions
from jaxll._backends.native.builder import Builder, Value, constant, llvm_type, vector_of
from jaxll._backends.native.ops import BOOL, INDEX, Op
from jaxll._backends.program import Node

# For floats, signed integers, and unsigned ones or masks. `contract` allows fused multiply-adds.
_INSTRUCTIONS = {
    "add": ("fadd contract", "add", "add"),
    "add_any": ("fadd contract", "add", "add"),
    "sub": ("fsub contract", "sub", "sub"),
    "mul": ("fmul contract", "mul", "mul"),
    "and": ("and",) * 3,
    "or": ("or",) * 3,
    "xor": ("xor",) * 3,
}
_COMPARISONS = {
    "lt": ("olt", "slt", "ult"),
    "le": ("ole", "sle", "ule"),
    "gt": ("ogt", "sgt", "ugt"),
    "ge": ("oge", "sge", "uge"),
    "eq": ("oeq", "eq", "eq"),
    "ne": ("une", "ne", "ne"),
}
_SHIFTS = {"shift_left": "shl", "shift_right_logical": "lshr", "shift_right_arithmetic": "ashr"}
_INTRINSICS = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "population_count": "ctpop"}
# Rare in a round, so the C library computes them, an entry at a time.
C_FUNCTIONS = frozenset(
    {
        *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "sinh", "cosh", "asinh", "acosh"),
        *("atanh", "cbrt", "erf", "erfc", "lgamma", "nextafter", "pow"),
    }
)
_OTHERS = {
    *("div", "rem", "max", "min", "clamp", "neg", "not", "abs", "select_n", "round", "rsqrt"),
    *("square", "integer_pow", "mulhi", "clz", "convert_element_type", "bitcast_convert_type"),
}
ELEMENTWISE = frozenset(
    {*_INSTRUCTIONS, *_COMPARISONS, *_SHIFTS, *_INTRINSICS, *C_FUNCTIONS, *_OTHERS}
    | functions.FORMULAS.keys()
)
_COSTS = {"copy": 0, "div": 4, "sqrt": 6, "rsqrt": 10, "rem": 10, "max": 2, "min": 2}
_COSTS |= dict.fromkeys(["is_finite", "sign", "lt_to", "le_to", "eq_to"], 2)
_LATENCIES = {"copy": 0, "div": 11, "sqrt": 14, "rsqrt": 25}


def cost_of(name: str) -> int:
    """Estimate the instructions for one register of entries."""
    usual = 100 if name in C_FUNCTIONS else 15 if name in functions.FORMULAS else 1
    return _COSTS.get(name, usual)


def latency_of(op: Op) -> int:
    """Estimate the cycles from an operation's operands to its result."""
    if op.name in functions.FORMULAS and cost_of(op.name) > 2:
        return 44
    is_rounded = op.write.dtype.kind == "f" and op.name in ("add", "sub", "mul", "integer_pow")
    return _LATENCIES.get(op.name, 2 if is_rounded else 1)


class Arithmetic(Builder):
    def __init__(self) -> None:
        super().__init__()
        self._negated: dict[Value, Value] = {}

    def apply(
        self,
        name: str,
        *given: Value | float,
        dtype: np.dtype | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> Value:
        """Return `name(*given)`. A Python number takes the type of the last value."""
        typed = [one for one in given if isinstance(one, Value)]
        width, own = max(one.width for one in typed), typed[-1].dtype
        operands = [
            self.spread(one, width) if isinstance(one, Value) else constant(one, own, width)
            for one in given
        ]
        a, b, params = operands[0], operands[-1], params or {}
        family = {"f": 0, "i": 1}.get(a.dtype.kind, 2)
        if name in ("and", "or", "xor") and a.dtype == BOOL and width == 1:
            return self.mask(f"{name} {self.bits(a)}, {self.bits(b).split()[-1]}", 1)
        if name in _INSTRUCTIONS:
            return self.value(f"{_INSTRUCTIONS[name][family]} {a}, {b.name}", a)
        if name in _COMPARISONS:
            test = f"{'icmp' if family else 'fcmp'} {_COMPARISONS[name][family]}"
            return self.mask(f"{test} {a}, {b.name}", width)
        if name in _SHIFTS:
            return self._shift(name, a, b)
        if name in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[name], a)
        if name == "pow" and a.dtype == np.float32:
            return self._formula(name, [a, self.convert(b, a.dtype)])
        if name in functions.FORMULAS and name != "pow":
            return self._formula(name, operands)
        if name in C_FUNCTIONS or (name == "rem" and not family):
            return self._c_function("fmod" if name == "rem" else name, operands)
        match name:
            case "copy":
                return a
            case "select_n":
                return self._select(a, operands[1:])
            case "update_where":
                changed = b if params["how"] == "copy" else self.apply(params["how"], *operands[1:])
                return self._select(a, [operands[1], changed])
            case "div" | "rem":
                return self._divide(name, a, b) if family else self.value(f"fdiv {a}, {b.name}", a)
            case "max" | "min":
                return (
                    self.intrinsic(f"{'-su'[family]}{name}", a, b)
                    if family
                    else self._extreme(name, a, b)
                )
            case "clamp":
                return self.apply("min", self.apply("max", a, operands[1]), b)
            case "neg":
                if family:
                    return self.apply("sub", 0, a)
                self._negated[result := self.value(f"fneg {a}", a)] = a
                return result
            case "not":
                return self.apply("xor", a, -1)
            case "abs":
                return (
                    a
                    if family == 2
                    else self.intrinsic("abs" if family else "fabs", a, flag=bool(family))
                )
            case "clz":
                return self.intrinsic("ctlz", a, flag=True)
            case "round":
                to_even = params["rounding_method"] == lax.RoundingMethod.TO_NEAREST_EVEN
                return self.intrinsic("roundeven" if to_even else "round", a)
            case "rsqrt":
                return self.apply("div", 1, self.apply("sqrt", a))
            case "square" | "integer_pow":
                return self._power(a, params.get("y", 2))
            case "mulhi":
                return self._high_half(a, b)
            case "any_lane":
                return Value(self.line(f"sext i1 {self.any_lane(a)} to i32"), BOOL)
        assert dtype is not None
        match name:
            case "convert_element_type":
                return self.convert(a, dtype)
            case "bitcast_convert_type":
                return self._cast("bitcast", a, dtype)
            case "join_words":
                high = self.apply("shift_left", self.convert(b, dtype), 32)
                return self.apply("or", self.convert(a, dtype), high)
            case "word":
                return self.convert(
                    self.apply("shift_right_logical", a, 32 * params["which"]), dtype
                )
        raise AssertionError(name)

    def convert(self, value: Value, dtype: np.dtype) -> Value:
        own = value.dtype
        if own == dtype:
            return value
        if value.number is not None and (own.kind != "f" or dtype.kind == "f"):
            with np.errstate(over="ignore"):
                return constant(np.asarray(value.number, own), dtype, value.width)
        if dtype == BOOL:
            return self.apply("ne", value, 0)
        if own == BOOL:
            return self._select(value, [constant(bit, dtype, value.width) for bit in (0, 1)])
        is_wider = dtype.itemsize > own.itemsize
        if own.kind == "f" and dtype.kind == "f":
            return self._cast("fpext" if is_wider else "fptrunc", value, dtype)
        if own.kind == "f":
            return self._to_integer(value, dtype)
        if dtype.kind == "f":
            return self._cast("sitofp" if own.kind == "i" else "uitofp", value, dtype)
        if dtype.itemsize == own.itemsize:
            return Value(value.name, dtype, value.width)
        return self._cast(
            ("sext" if own.kind == "i" else "zext") if is_wider else "trunc", value, dtype
        )

    def _cast(self, how: str, value: Value, dtype: np.dtype) -> Value:
        return self.value(f"{how} {value} to {llvm_type(dtype, value.width)}", value, dtype)

    def _to_integer(self, value: Value, dtype: np.dtype) -> Value:
        """Saturate, with 0 for NaN. LLVM's own saturating conversion takes an entry at a time."""
        limits = np.iinfo(dtype)
        plain = self._cast("fptosi" if limits.min else "fptoui", value, dtype)
        result = self.apply(
            "select_n", self.apply("lt", value, float(limits.min)), plain, limits.min
        )
        result = self.apply(
            "select_n", self.apply("ge", value, float(limits.max)), result, limits.max
        )
        return self.apply("select_n", self.apply("ne", value, value), result, 0)

    def _select(self, which: Value, cases: list[Value]) -> Value:
        result = cases[0]
        is_signed = which.dtype == BOOL and self._negated.get(cases[-1]) == result
        if is_signed and result.dtype == np.float32:  # a blend would take a multiplier's port
            sign = self.apply("and", which._replace(dtype=INDEX), -(2**31))
            bits = self.apply("xor", self._cast("bitcast", result, INDEX), sign)
            return self._cast("bitcast", bits, result.dtype)
        for place, case in enumerate(cases[1:], 1):
            test = which if which.dtype == BOOL else self.apply("ge", which, place)
            result = self.value(f"select {self.bits(test)}, {case}, {result}", case)
        return result

    def _extreme(self, name: str, a: Value, b: Value) -> Value:
        """One instruction on x86 gives `b` if either is NaN, so only a NaN in `a` needs more."""
        if b.number is not None:
            a, b = b, a
        result = self._select(self.apply("gt" if name == "max" else "lt", a, b), [b, a])
        if a.number is not None and not np.isnan(a.number):
            return result
        word = np.dtype(f"i{a.dtype.itemsize}")  # all ones is a NaN
        is_nan = self.apply("ne", a, a)._replace(dtype=np.dtype(np.int32))
        bits = self.apply("or", self._cast("bitcast", result, word), self.convert(is_nan, word))
        return self._cast("bitcast", bits, a.dtype)

    def _shift(self, name: str, a: Value, by: Value) -> Value:
        last = 8 * a.dtype.itemsize - 1
        if by.number is not None and 0 <= by.number <= last:
            return self.value(f"{_SHIFTS[name]} {a}, {by.name}", a)
        by = Value(by.name, np.dtype(f"u{a.dtype.itemsize}"), by.width)
        if name == "shift_right_arithmetic":
            return self.value(f"ashr {a}, {self.apply('min', by, last).name}", a)
        shifted = self.value(f"{_SHIFTS[name]} {a}, {by.name}", a)
        return self.apply("select_n", self.apply("gt", by, last), shifted, 0)

    def _divide(self, name: str, a: Value, b: Value) -> Value:
        """x / 0 is -1 and x % 0 is x. The least integer over -1 is itself."""
        is_zero = is_unsafe = self.apply("eq", b, 0)
        if a.dtype.kind == "i":
            is_least = self.apply("eq", a, np.iinfo(a.dtype).min)
            is_unsafe = self.apply(
                "or", is_zero, self.apply("and", is_least, self.apply("eq", b, -1))
            )
        safe = self.apply("select_n", is_unsafe, b, 1)
        result = self.value(f"{'s' if a.dtype.kind == 'i' else 'u'}{name} {a}, {safe.name}", a)
        return self.apply("select_n", is_zero, result, -1 if name == "div" else a)

    def _high_half(self, a: Value, b: Value) -> Value:
        """Of a product in twice as many bits."""
        bits, how = 8 * a.dtype.itemsize, "sext" if a.dtype.kind == "i" else "zext"
        wide = vector_of(f"i{2 * bits}", a.width)
        operands = a, b, constant(bits, a.dtype, a.width)
        x, y, count = (self.line(f"{how} {one} to {wide}") for one in operands)
        high = self.line(f"lshr {wide} {self.line(f'mul {wide} {x}, {y}')}, {count}")
        return self.value(f"trunc {wide} {high} to {a.type}", a)

    def _power(self, a: Value, exponent: int) -> Value:
        if exponent < 0:
            return self.apply("div", 1, self._power(a, -exponent))
        if exponent < 2:
            return a if exponent else constant(1, a.dtype, a.width)
        half = self._power(a, exponent // 2)
        even = self.apply("mul", half, half)
        return self.apply("mul", even, a) if exponent % 2 else even

    def _c_function(self, name: str, operands: list[Value]) -> Value:
        dtype, width = operands[0].dtype, operands[0].width
        operands = [self.convert(one, dtype) for one in operands]
        kind, result = llvm_type(dtype), Value("poison", dtype, width)
        for lane in range(width):
            entries = ((kind, self.pick(one, [lane]).name) for one in operands)
            entry = Value(self.call(name + "f" * (dtype.itemsize == 4), kind, *entries), dtype)
            result = (
                self.value(f"insertelement {result}, {entry}, i32 {lane}", result)
                if width > 1
                else entry
            )
        return result

    def _formula(self, name: str, operands: list[Value]) -> Value:
        program = functions.traced(name, tuple(one.dtype for one in operands))
        values = dict(zip(program.inputs, operands, strict=True))

        def read(node: Node) -> Value:
            return values.get(node) or constant(node.constant, node.aval.dtype)

        for step in program.steps:
            (result,), given = step.outputs, map(read, step.inputs)
            values[result] = self.apply(
                step.name, *given, dtype=result.aval.dtype, params=step.params
            )
        return read(program.outputs[0])
