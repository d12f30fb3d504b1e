"""As much of TensorFlow's GraphDef as the reader needs, described to protobuf."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# message -> (name, number, type) of each field. A type that ends in * is repeated.
_MESSAGES = {
    "GraphDef": [("node", 1, "NodeDef*")],
    "NodeDef": [("name", 1, "string"), ("op", 2, "string"), ("input", 3, "string*"), ("attr", 5, "Entry*")],
    "Entry": [("key", 1, "string"), ("value", 2, "AttrValue")],
    "AttrValue": [("list", 1, "List"), ("i", 3, "int64"), ("f", 4, "float"), ("tensor", 8, "Tensor")],
    "List": [("i", 3, "int64*")],
    "Tensor": [
        ("dtype", 1, "DataType"),
        ("tensor_shape", 2, "Shape"),
        ("tensor_content", 4, "bytes"),
        ("float_val", 5, "float*"),
        ("double_val", 6, "double*"),
        ("int_val", 7, "int32*"),
        ("string_val", 8, "bytes*"),
        ("int64_val", 10, "int64*"),
    ],
    "Shape": [("dim", 2, "Dim*")],
    "Dim": [("size", 1, "int64")],
}
# In the order of their numbers. Text names them, so even those that no weight has must be known.
DATA_TYPES = [
    "INVALID",
    "FLOAT",
    "DOUBLE",
    "INT32",
    "UINT8",
    "INT16",
    "INT8",
    "STRING",
    "COMPLEX64",
    "INT64",
    "BOOL",
    "QINT8",
    "QUINT8",
    "QINT32",
    "BFLOAT16",
    "QINT16",
    "QUINT16",
    "UINT16",
    "COMPLEX128",
    "HALF",
    "RESOURCE",
    "VARIANT",
    "UINT32",
    "UINT64",
]


@cache
def graph_class() -> Any:
    """From a pool of its own, so that a TensorFlow in the same process is not disturbed."""
    file = descriptor_pb2.FileDescriptorProto(name="graph.proto", syntax="proto3")
    data_type = file.enum_type.add(name="DataType")
    for number, name in enumerate(DATA_TYPES):
        data_type.value.add(name=f"DT_{name}", number=number)
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for name, number, spelling in fields:
            kind = spelling.removesuffix("*")
            field = message.field.add(name=name, number=number)
            field.label = _Field.LABEL_REPEATED if spelling.endswith("*") else _Field.LABEL_OPTIONAL
            if kind.islower():
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
            else:
                field.type = _Field.TYPE_ENUM if kind == "DataType" else _Field.TYPE_MESSAGE
                field.type_name = f".{kind}"
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("GraphDef"))
