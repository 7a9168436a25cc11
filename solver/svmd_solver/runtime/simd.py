"""Explicit SIMD vectors for Numba: one LLVM vector type per float type, and the operations on it.

Numba's `exp` is scalar and LLVM's auto-vectorizer prefers 256 bits, so the hot loops are vectorized explicitly. LLVM
lowers the vector type to AVX-512, AVX2, SSE or NEON. Operations broadcast scalar arguments.
"""

import math
import operator
import platform
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike

from svmd_solver.runtime.jit import Array
from svmd_solver.runtime.numba_internals import cgutils, get_target_features

_I32 = ir.IntType(32)
_CACHE_LINE_BYTES = 64
_FEATURES = get_target_features()
_IS_ARM = platform.machine() in ("aarch64", "arm64")

# A vector spans several registers, so that six vectors fill most of the register file.
VECTOR_BYTES = 256 if "+avx512f" in _FEATURES else 64 if "+avx" in _FEATURES or _IS_ARM else 32
# The float32 lanes of a register. Arm counts as twice its width, because it has more execution units.
REGISTER_LANES = 16 if "+avx512f" in _FEATURES else VECTOR_BYTES // 8
HAS_LANE_POPCOUNT = "+avx512vpopcntdq" in _FEATURES  # Other CPUs count the bits of each byte separately.
MAX_POPCOUNT_WORDS = 2**31 if HAS_LANE_POPCOUNT else 255 // 8  # More words could overflow a one-byte counter.
HAS_POPCOUNT = HAS_LANE_POPCOUNT or _IS_ARM  # Whether there is a vector instruction that counts bits.
MAX_LANES = VECTOR_BYTES // 4  # The lanes of a float32 vector. A float64 vector has half as many.
LINE_LANES = _CACHE_LINE_BYTES // 4  # The number of float32 values in a cache line.
LOG2_E = math.log2(math.e)  # exp(x) is exp2(x * LOG2_E).


def pad_to_vectors(count: int) -> int:
    """Round `count` up to a whole number of vectors of either float type."""
    return -(-count // MAX_LANES) * MAX_LANES


def allocate_aligned(count: int, dtype: DTypeLike, allocate: Callable[..., Array] = np.empty) -> Array:
    """Allocate an array of `count` elements that starts on a cache line boundary."""
    buffer = allocate(count + _CACHE_LINE_BYTES // 4, dtype)
    offset = -buffer.__array_interface__["data"][0] % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[offset : offset + count]


class Vector(types.Type):
    """The Numba type of a SIMD vector of `dtype`, by default with as many lanes as fill VECTOR_BYTES."""

    def __init__(self, dtype: Any, lanes: int | None = None) -> None:
        self.dtype = dtype
        self.lanes = lanes or VECTOR_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype} x {self.lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _call_intrinsic(builder: Any, name: str, *args: Any, return_type: Any = None) -> Any:
    value_type = args[0].type
    if isinstance(value_type, ir.VectorType):
        name = f"llvm.{name}.v{value_type.count}{value_type.element.intrinsic_name}"
    else:
        name = f"llvm.{name}.{value_type.intrinsic_name}"
    signature = ir.FunctionType(return_type or value_type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    if isinstance(source, Vector):
        return value
    if not isinstance(target, Vector):
        return context.cast(builder, value, source, target)
    empty = ir.Constant(context.get_value_type(target), None)
    first = builder.insert_element(empty, context.cast(builder, value, source, target.dtype), _I32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_I32, target.lanes), None))


def _get_result_type(*argument_types: Any) -> Any:
    return next((value_type for value_type in argument_types if isinstance(value_type, Vector)), argument_types[0])


def _make_emitter(operation: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return operation(builder, *(_convert(context, builder, *p, signature.return_type) for p in pairs))

    return emit


def _define_lanewise(operation: Callable[..., Any], *argument_types: Any) -> Any:
    return _get_result_type(*argument_types)(*argument_types), _make_emitter(operation)


def _define_operator(symbol: Any, instruction: str) -> None:
    def infer_type(left: Any, right: Any) -> Any:
        return _get_result_type(left, right) if Vector in (type(left), type(right)) else None

    type_callable(symbol)(lambda _: infer_type)
    emit = _make_emitter(lambda builder, *args: getattr(builder, instruction)(*args))
    for argument_types in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(symbol, *argument_types)(emit)


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any, value_type: Any) -> Any:
    array = context.make_array(array_type)(context, builder, array)
    if context.enable_boundscheck:
        for offset in (0, getattr(value_type, "lanes", 1) - 1):
            cgutils.do_boundscheck(context, builder, builder.add(index, index.type(offset)), array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(value_type).as_pointer())


def _get_argument_pointer(context: Any, builder: Any, signature: Any, args: Any, value_type: Any) -> Any:
    return _get_pointer(context, builder, signature.args[0], args[0], args[1], value_type)


def _define_load(array: Any, value_type: Any, *extra_types: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_get_argument_pointer(context, builder, signature, args, value_type), align=1)

    return value_type(array, types.intp, *extra_types), emit


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Load the vector that starts at a flat index."""
    return _define_load(array, Vector(array.dtype))


@intrinsic
def item(_: Any, array: Any, index: Any) -> Any:
    """Load `array[index]`, without the cost of handling a negative index."""
    return _define_load(array, array.dtype)


@intrinsic
def load_wide(_: Any, array: Any, index: Any, like: Any) -> Any:
    """Load as many elements as a vector of `like`'s dtype has lanes."""
    return _define_load(array, Vector(array.dtype, Vector(like.dtype).lanes), like)


@intrinsic
def load_line(_: Any, array: Any, index: Any) -> Any:
    """Load LINE_LANES elements, regardless of the CPU's vector width."""
    return _define_load(array, Vector(array.dtype, LINE_LANES))


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Store a vector or a scalar at a flat index."""
    value_type = Vector(array.dtype, value.lanes) if isinstance(value, Vector) else array.dtype

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _get_argument_pointer(context, builder, signature, args, value_type), align=1)

    return types.void(array, types.intp, value_type), emit


@intrinsic
def get_block_size(_: Any, array: Any) -> Any:
    """Return the size of the square blocks that `transpose` copies: the elements in one register, as a constant."""
    count = _compute_block_size(array)
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


def _compute_block_size(array: Any) -> int:
    return int(min(VECTOR_BYTES // 2, _CACHE_LINE_BYTES) * 8 // array.dtype.bitwidth)


@intrinsic
def transpose(_: Any, source: Any, rows: Any, target: Any, columns: Any) -> Any:
    """Copy a square block from `source` to `target`, transposed.

    `rows` and `columns` locate the block's lines in the two arrays. Each is `(first, stride)`, or `(first, starts,
    offset)` if line i starts at `first + starts[offset + i]`.
    """
    size = _compute_block_size(source)
    value_type = Vector(source.dtype, size)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def iter_pointers(argument: int) -> Any:
            array, index_types = signature.args[argument : argument + 2]
            first, second, *offset = cgutils.unpack_tuple(builder, args[argument + 1])
            for line in map(first.type, range(size)):
                if offset:
                    index = builder.add(offset[0], line)
                    start = builder.load(_get_pointer(context, builder, index_types[1], second, index, types.int64))
                else:
                    start = builder.mul(second, line)
                yield _get_pointer(context, builder, array, args[argument], builder.add(first, start), value_type)

        vectors = [builder.load(line, align=1) for line in iter_pointers(0)]
        half = size // 2
        masks = [[offset + lane // 2 + size * (lane % 2) for lane in range(size)] for offset in (0, half)]
        for _ in range(half.bit_length()):  # Perfect shuffles.
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [builder.shuffle_vector(*p, ir.VectorType(_I32, size)(mask)) for p in pairs for mask in masks]
        for vector, line in zip(vectors, list(iter_pointers(2)), strict=True):
            builder.store(vector, line, align=1)

    return types.void(source, rows, target, columns), emit


@intrinsic
def widen(_: Any, x: Any) -> Any:
    """Convert each lane to float64."""
    wide = Vector(types.float64, x.lanes)

    def emit(context: Any, builder: Any, _: Any, args: Any) -> Any:
        return args[0] if x == wide else builder.fpext(args[0], context.get_value_type(wide))

    return wide(x), emit


@intrinsic
def count_lanes(_: Any, array: Any) -> Any:
    """Return the number of lanes in a vector of the array's dtype, as a constant."""
    count = Vector(array.dtype).lanes
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, count)


@intrinsic
def splat(_: Any, array: Any, value: Any) -> Any:
    """Return a vector of the array's dtype with `value` in every lane."""
    vector = Vector(array.dtype)
    return vector(array, value), lambda context, builder, _, args: _convert(context, builder, args[1], value, vector)


@intrinsic
def iota(_: Any, array: Any) -> Any:
    """Return the vector of lane indices 0, 1, 2, ..., in the array's dtype."""
    value_type = Vector(array.dtype)
    indices = [float(lane) for lane in range(value_type.lanes)]
    return value_type(array), lambda context, *_: ir.Constant(context.get_value_type(value_type), indices)


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Compute x * y + z, with a single rounding if the CPU supports it."""
    return _define_lanewise(lambda builder, *args: _call_intrinsic(builder, "fmuladd", *args), x, y, z)


@intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _define_lanewise(lambda builder, value: _call_intrinsic(builder, "sqrt", value), x)


def _select(builder: Any, x: Any, y: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), if_true, if_false)


@intrinsic
def where_greater(_: Any, x: Any, y: Any, if_true: Any, if_false: Any) -> Any:
    """Select, in each lane, `if_true` if x > y and otherwise `if_false`. A comparison with NaN is false."""
    return _define_lanewise(_select, x, y, if_true, if_false)


@intrinsic
def maximum(_: Any, x: Any, y: Any) -> Any:
    return _define_lanewise(lambda builder, a, b: _select(builder, a, b, a, b), x, y)


@intrinsic
def minimum(_: Any, x: Any, y: Any) -> Any:
    return _define_lanewise(lambda builder, a, b: _select(builder, b, a, a, b), x, y)


def _define_reduction(vector: Any, combine: Callable[..., Any]) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        value = args[0]
        while half := value.type.count // 2:
            masks = (ir.Constant(ir.VectorType(_I32, half), list(range(offset, offset + half))) for offset in (0, half))
            value = combine(builder, *[builder.shuffle_vector(value, value, mask) for mask in masks])
        return builder.extract_element(value, _I32(0))

    return vector.dtype(vector), emit


@intrinsic
def reduce_max(_: Any, x: Any) -> Any:
    """Return the maximum of a vector's lanes."""
    return _define_reduction(x, lambda builder, a, b: _select(builder, a, b, a, b))


@intrinsic
def reduce_sum(_: Any, x: Any) -> Any:
    """Return the sum of a vector's lanes."""
    return _define_reduction(x, lambda builder, a, b: builder.fadd(a, b))


def _compute_exp2_coefficients(degree: int) -> list[float]:
    """Return a polynomial approximation of 2**r on [-1/2, 1/2] that is exactly 1 at 0, highest power first."""
    series = np.polynomial.Polynomial([math.log(2) ** k / math.factorial(k) for k in range(1, 20)])
    economized = series.convert(domain=[-0.5, 0.5], kind=np.polynomial.Chebyshev).truncate(degree)
    return [*economized.convert(kind=np.polynomial.Polynomial).coef[::-1].tolist(), 1.0]


@intrinsic
def exp2(_: Any, x: Any) -> Any:
    """Compute 2**x for x <= 0, to within two ulps: round x, evaluate a polynomial, and add to the exponent."""
    # The floor is far below rounding error, but high enough that products avoid slow subnormal numbers.
    degree, mantissa, floor = (6, 23, -64.0) if x.dtype.bitwidth == 32 else (11, 52, -256.0)

    def emit(builder: Any, power: Any) -> Any:
        def make_constant(value: float, value_type: Any = power.type) -> Any:
            return ir.Constant(value_type, [value] * x.lanes)

        integers = ir.VectorType(ir.IntType(x.dtype.bitwidth), x.lanes)
        power = _select(builder, power, make_constant(floor), power, make_constant(floor))
        rounder = make_constant(1.5 * 2**mantissa)
        rounded = builder.fadd(power, rounder)
        remainder = builder.fsub(power, builder.fsub(rounded, rounder))
        value, *coefficients = map(make_constant, _compute_exp2_coefficients(degree))
        for coefficient in coefficients:
            value = _call_intrinsic(builder, "fmuladd", value, remainder, coefficient)
        exponent = builder.shl(builder.bitcast(rounded, integers), make_constant(mantissa, integers))
        return builder.bitcast(builder.add(builder.bitcast(value, integers), exponent), power.type)

    return _define_lanewise(emit, x)


def _cast_to_integers(builder: Any, vector: Any, bits: int) -> Any:
    return builder.bitcast(vector, ir.VectorType(ir.IntType(bits), VECTOR_BYTES * 8 // bits))


@intrinsic
def count_bits(_: Any, counts: Any, x: Any, y: Any, use_xor: Any) -> Any:
    """Add to `counts` the number of bits set in `x & y`, or in `x ^ y` if the constant `use_xor` is true.

    With HAS_LANE_POPCOUNT, `counts` holds floats. Otherwise it holds one-byte counters, which start at zero and are
    read with `sum_byte_counts`.
    """

    def emit(builder: Any, *args: Any) -> Any:
        counter_bits = counts.dtype.bitwidth if HAS_LANE_POPCOUNT else 8
        previous, a, b = (_cast_to_integers(builder, vector, counter_bits) for vector in args[:3])
        bit_counts = _call_intrinsic(builder, "ctpop", (builder.xor if use_xor.literal_value else builder.and_)(a, b))
        if HAS_LANE_POPCOUNT:
            return builder.fadd(args[0], builder.sitofp(bit_counts, args[0].type))
        return builder.bitcast(builder.add(previous, bit_counts), args[0].type)

    return _define_lanewise(emit, counts, x, y, use_xor) if isinstance(use_xor, types.BooleanLiteral) else None


@intrinsic
def sum_byte_counts(_: Any, counts: Any) -> Any:
    """Return the sum of the one-byte counters in each lane, as a float."""

    def emit(builder: Any, vector: Any) -> Any:
        sums = vector
        bits = 8
        while bits < counts.dtype.bitwidth:  # Add each pair of adjacent counters into one counter of twice the width.
            pairs = _cast_to_integers(builder, sums, 2 * bits)
            low, shift = (pairs.type([value] * pairs.type.count) for value in (2**bits - 1, bits))
            sums = builder.add(builder.and_(pairs, low), builder.lshr(pairs, shift))
            bits = 2 * bits
        return builder.sitofp(_cast_to_integers(builder, sums, bits), vector.type)

    return _define_lanewise(emit, counts)


@intrinsic
def mask_nonzero(_: Any, x: Any) -> Any:
    """Return an integer whose bit i is set if lane i is nonzero."""

    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_unordered("!=", args[0], args[0].type(None)), ir.IntType(x.lanes))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(x), emit


@intrinsic
def fetch_add(_: Any, array: Any, index: Any, amount: Any) -> Any:
    """Atomically add `amount` to an int64 element, and return its previous value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _get_argument_pointer(context, builder, signature, args, types.int64)
        return builder.atomic_rmw("add", address, args[2], "seq_cst")

    return types.int64(array, types.intp, types.int64), emit


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Prefetch an element into the CPU cache. The index may be out of bounds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        function_type = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.intp), emit
