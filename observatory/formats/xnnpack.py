"""Read the graph inside an XNNPACK delegate: its steps, the dtypes that they compute in, and their weights."""

from __future__ import annotations

import struct
from dataclasses import dataclass
from typing import NamedTuple

from observatory.formats.flatbuffer import FlatTable

XNNPACK = "XnnpackBackend"
HEADER_SIZE = 30

# Field numbers in ExecuTorch's backends/xnnpack/serialization/schema.fbs.
_NODES, _VALUES, _CONSTANTS = 1, 2, 8
_MEMBER_KIND, _MEMBER, _DEBUG_HANDLE = 0, 1, 2
_DATATYPE, _DIMS, _CONSTANT, _ID = 0, 2, 3, 6
_TENSOR, _QUANTIZATION_KIND, _QUANTIZATION = 0, 1, 2
_OFFSET, _SIZE, _KEY = 0, 1, 2
_QUANTIZED_VALUE = 2
_SCALES_FIELD = {1: 2, 4: 4}
"""For parameters by channel and by group, this is the field that has the number of the scales' constant."""
_NO_HANDLE = 65535

_DTYPES = {1: "float32", 2: "float16", 3: "int8", 4: "uint8", 5: "int32", 6: "int8", 7: "int32", 8: "int4"}
_DTYPES |= {9: "dynamic int8", 10: "int4", 11: "dynamic int8", 12: "int32", 13: "float32", 14: "bfloat16"}

_UNARY, _BINARY, _CONVOLUTION, _POOL = ((0,), 1), ((0, 1), 2), ((15, 16, 17), 18), ((10,), 11)
_KINDS: list[tuple[str, tuple[tuple[int, ...], int]]] = [
    ("Add", _BINARY),
    ("FullyConnected", ((0, 1, 2), 3)),
    ("Softmax", _UNARY),
    ("Sigmoid", _UNARY),
    ("Transpose", ((2,), 3)),
    ("Clamp", _UNARY),
    ("Convolution", _CONVOLUTION),
    ("Divide", _BINARY),
    ("ResizeBilinear", ((2,), 3)),
    ("ConstantPad", ((3,), 4)),
    ("AveragePooling", _POOL),
    ("Minimum", _BINARY),
    ("DepthwiseConvolution", _CONVOLUTION),
    ("MaxPooling", _POOL),
    ("Multiply", _BINARY),
    ("Subtract", _BINARY),
    ("Floor", _UNARY),
    ("Convert", _UNARY),
    ("Mean", _UNARY),
    ("Reshape", ((2,), 3)),
    ("ArgMaxPooling", ((6,), 7)),
    ("SquareRoot", _UNARY),
    ("Ceiling", _UNARY),
    ("HardSwish", _UNARY),
    ("LeakyReLU", ((1,), 2)),
    ("Maximum", _BINARY),
    ("Negate", _UNARY),
    ("Square", _UNARY),
    ("ELU", ((1,), 2)),
    ("Abs", _UNARY),
    ("PReLU", _BINARY),
    ("Concatenate", ((1, 2), 5)),
    ("Concatenate", ((1, 2, 3), 5)),
    ("Concatenate", ((1, 2, 3, 4), 5)),
    ("Slice", ((3,), 4)),
    ("ScaledDotProductAttention", ((0, 1, 2, 3, 4), 5)),
    ("BatchMatrixMultiply", _BINARY),
    ("Concatenate", ((1, 2, 3, 4, 7), 5)),
    ("Deconvolution", _CONVOLUTION),
    ("ReciprocalSquareRoot", _UNARY),
    ("Log", _UNARY),
    ("GELU", _UNARY),
    ("Tanh", _UNARY),
    ("Exp", _UNARY),
    ("Sine", _UNARY),
    ("Copy", _UNARY),
    ("Cosine", _UNARY),
    ("ApproxGELU", _UNARY),
]
"""These are the members of XNodeUnion in order, named as the runtime's events are, with the fields of inputs and
output."""

PRODUCTS = frozenset(
    {"FullyConnected", "Convolution", "DepthwiseConvolution", "Deconvolution", "BatchMatrixMultiply"}
)


class Constant(NamedTuple):
    key: str
    """This is its name among the program's named data. In older programs it has none, and lies in the delegate."""
    offset: int
    """This counts from the start of the delegate, if the constant lies there."""
    size: int
    dtype: str
    """Scales have the dtype of the weight that they belong to."""
    shape: tuple[int, ...] | None
    """Scales have no shape."""


@dataclass
class XnnNode:
    kind: str
    handle: int | None
    """This is the debug handle of the operator that it was made from. What XNNPACK's own passes insert has none."""
    inputs: list[int]
    output: int | None
    computes: str
    constants: list[Constant]


class Header(NamedTuple):
    graph_offset: int
    graph_size: int
    constants_offset: int


def header_of(head: bytes) -> Header | None:
    """Returns None where the delegate does not begin as those of ExecuTorch 0.2 and later do."""
    if head[4:8] != b"XH00" or len(head) < HEADER_SIZE:
        return None
    return Header(*struct.unpack_from("<III", head, 10))


def read_steps(graph: bytes, header: Header) -> list[XnnNode]:
    """Returns the steps in the order in which they run. Damaged bytes raise one of `flatbuffer.DAMAGE`."""
    root = FlatTable(graph)
    places = root.tables(_CONSTANTS)

    def constant(number: int, dtype: str, shape: tuple[int, ...] | None) -> Constant:
        place = places[number]
        offset = header.constants_offset + place.number(_OFFSET, "<Q")
        return Constant(place.text(_KEY), offset, place.number(_SIZE, "<Q"), dtype, shape)

    dtypes: dict[int, str] = {}
    constants: dict[int, list[Constant]] = {}
    for value in root.tables(_VALUES):
        tensor, scales = _tensor_and_scales(value)
        identity = tensor.number(_ID, "<I")
        dtype = dtypes[identity] = _DTYPES.get(tensor.number(_DATATYPE, "<h"), "")
        if number := tensor.number(_CONSTANT, "<I"):
            constants[identity] = [constant(number, dtype, tuple(tensor.numbers(_DIMS, "I")))]
            if scales:
                constants[identity].append(constant(scales, dtype, None))
    return [_step(node, dtypes, constants) for node in root.tables(_NODES)]


def _tensor_and_scales(value: FlatTable) -> tuple[FlatTable, int]:
    """Returns the tensor, and the number of the constant that has its scales, or 0."""
    member = value.member(_MEMBER)
    if value.number(_MEMBER_KIND, "<B") != _QUANTIZED_VALUE:
        return member, 0
    field = _SCALES_FIELD.get(member.number(_QUANTIZATION_KIND, "<B"))
    scales = 0 if field is None else member.member(_QUANTIZATION).number(field, "<I")
    return member.member(_TENSOR), scales


def _step(node: FlatTable, dtypes: dict[int, str], constants: dict[int, list[Constant]]) -> XnnNode:
    number, written = node.number(_MEMBER_KIND, "<B"), node.number(_DEBUG_HANDLE, "<I")
    handle = None if written == _NO_HANDLE else written
    if not 0 < number <= len(_KINDS):  # A newer ExecuTorch has more kinds.
        return XnnNode(f"Operation{number}", handle, [], None, "", [])
    kind, (input_fields, output_field) = _KINDS[number - 1]
    member = node.member(_MEMBER)
    # An absent input, such as a bias, has an id that no value has.
    inputs = [identity for field in input_fields if (identity := member.number(field, "<I")) in dtypes]
    # The activations decide the kernel: with float inputs, even int8 weights are multiplied in float.
    computes = dtypes[inputs[0]] if inputs else ""
    own = [it for identity in inputs for it in constants.get(identity, ())]
    return XnnNode(kind, handle, inputs, member.number(output_field, "<I"), computes, own)
