"""Vectors of float32 as a numba type, so that a kernel reads like scalar code and runs in SIMD registers.

Layer sizes are known only at run time, where LLVM's own vectoriser keeps nothing in registers across short loops.
LLVM lowers these vectors to whatever the processor has. `singles`, `lanes`, `pairs`, `quads` and `tiles` point into a
float32 array and index it by 1, 8, 16, 32 and 64 values; `pointer + n` moves by n elements. Nothing checks bounds.
In arithmetic a number or a narrower vector is repeated to fill the wider one.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from ..compiling import declare_function, intrinsic
from ..layout import LANES, PAIR, QUAD, TILE

FLOAT, INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


class VectorPointer(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"VectorPointer{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.width))


@register_model(VectorPointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorPointer) -> None:
        super().__init__(manager, kind, FLOAT.as_pointer())


def shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(INT, len(order)), order))


def repeat(builder: Any, value: Any, width: int) -> Any:
    """A float or a vector, repeated to `width`."""
    if value.type == FLOAT:
        value = builder.insert_element(ir.Constant(ir.VectorType(FLOAT, 1), None), value, INT(0))
    return shuffle(builder, value, [i % value.type.count for i in range(width)])


def vector_address(builder: Any, pointer: Any, width: int) -> Any:
    return builder.bitcast(pointer, ir.VectorType(FLOAT, width).as_pointer())


def call_llvm(builder: Any, name: str, vector: Any) -> Any:
    signature = ir.FunctionType(vector.type, [vector.type])
    function = declare_function(builder.module, signature, f"llvm.{name}.v{vector.type.count}f32")
    return builder.call(function, [vector])


def _widened(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    return repeat(
        builder, value if isinstance(kind, Vector) else context.cast(builder, value, kind, types.float32), width
    )


def _widest(*kinds: Any) -> Vector | None:
    if not all(isinstance(kind, Vector | types.Number) for kind in kinds):
        return None
    return max((kind for kind in kinds if isinstance(kind, Vector)), key=lambda kind: kind.width, default=None)


def elementwise(build: Callable[..., Any], *kinds: Any) -> Any:
    """The signature and code generator of an intrinsic whose `build` takes vectors of one width."""
    result = _widest(*kinds)
    assert result is not None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return build(builder, *(_widened(context, builder, value, kind, result.width) for value, kind in pairs))

    return result(*kinds), generate


def _define_arithmetic(instruction: str, *functions: Any) -> None:
    def build(builder: Any, left: Any, right: Any) -> Any:
        # A product may fuse with a sum. Nothing else is reordered, and NaN keeps its meaning.
        return getattr(builder, instruction)(left, right, flags=("contract",))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return elementwise(build, *signature.args)[1](context, builder, signature, values)

    for function in functions:
        type_callable(function)(lambda context: lambda left, right: _widest(left, right))
        for kinds in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *kinds)(generate)


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)


@type_callable(operator.add)
@type_callable(operator.iadd)
@type_callable(operator.sub)
@type_callable(operator.isub)
def _type_move(context: Any) -> Any:
    return lambda pointer, count: pointer if isinstance(pointer, VectorPointer) else None


@lower_builtin(operator.add, VectorPointer, types.Integer)
@lower_builtin(operator.iadd, VectorPointer, types.Integer)
def _move(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    count = context.cast(builder, values[1], signature.args[1], types.intp)
    return builder.gep(values[0], [builder.mul(count, count.type(signature.args[0].width))], inbounds=True)


@lower_builtin(operator.sub, VectorPointer, types.Integer)
@lower_builtin(operator.isub, VectorPointer, types.Integer)
def _move_back(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return _move(context, builder, signature, [values[0], builder.neg(values[1])])


@type_callable(operator.getitem)
def _type_load(context: Any) -> Any:
    return lambda pointer, index: Vector(pointer.width) if isinstance(pointer, VectorPointer) else None


@lower_builtin(operator.getitem, VectorPointer, types.Integer)
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    address = vector_address(builder, _move(context, builder, signature, values), signature.args[0].width)
    return builder.load(address, align=4)


@type_callable(operator.setitem)
def _type_store(context: Any) -> Any:
    return lambda pointer, index, value: types.none if isinstance(pointer, VectorPointer) else None


@lower_builtin(operator.setitem, VectorPointer, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    width = signature.args[0].width
    address = vector_address(builder, _move(context, builder, signature, values), width)
    builder.store(_widened(context, builder, values[2], signature.args[2], width), address, align=4)
    return context.get_dummy_value()


def start_address(context: Any, builder: Any, source: Any, kind: Any) -> Any:
    """Where an array or a pointer of any kind starts."""
    return context.make_array(kind)(context, builder, source).data if isinstance(kind, types.Array) else source


def _view_as(result: Any) -> Any:
    @intrinsic
    def view(typing: Any, source: Any) -> Any:
        return result(source), lambda context, builder, _, values: start_address(context, builder, values[0], source)

    return view


singles = _view_as(types.CPointer(types.float32))
lanes = _view_as(VectorPointer(LANES))
pairs = _view_as(VectorPointer(PAIR))
quads = _view_as(VectorPointer(QUAD * LANES))
tiles = _view_as(VectorPointer(TILE))


@intrinsic
def shifted(typing: Any, pointer: Any, count: Any) -> Any:
    """`pointer + count` for numba's own pointers, which have no arithmetic."""
    return pointer(pointer, types.intp), lambda context, builder, _, values: builder.gep(values[0], [values[1]])
