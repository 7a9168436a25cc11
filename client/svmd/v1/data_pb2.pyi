from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Dtype(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    DTYPE_UNSPECIFIED: _ClassVar[Dtype]
    DTYPE_FLOAT32: _ClassVar[Dtype]
    DTYPE_FLOAT64: _ClassVar[Dtype]
    DTYPE_INT32: _ClassVar[Dtype]
    DTYPE_INT64: _ClassVar[Dtype]
    DTYPE_BOOL: _ClassVar[Dtype]
DTYPE_UNSPECIFIED: Dtype
DTYPE_FLOAT32: Dtype
DTYPE_FLOAT64: Dtype
DTYPE_INT32: Dtype
DTYPE_INT64: Dtype
DTYPE_BOOL: Dtype

class Array(_message.Message):
    __slots__ = ("dtype", "raw", "numbers", "integers", "booleans", "texts")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    BOOLEANS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    dtype: Dtype
    raw: bytes
    numbers: _containers.RepeatedScalarFieldContainer[float]
    integers: _containers.RepeatedScalarFieldContainer[int]
    booleans: _containers.RepeatedScalarFieldContainer[bool]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, dtype: _Optional[_Union[Dtype, str]] = ..., raw: _Optional[bytes] = ..., numbers: _Optional[_Iterable[float]] = ..., integers: _Optional[_Iterable[int]] = ..., booleans: _Optional[_Iterable[bool]] = ..., texts: _Optional[_Iterable[str]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "values", "vector_length")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    VECTOR_LENGTH_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: Array
    vector_length: int
    def __init__(self, name: _Optional[str] = ..., values: _Optional[_Union[Array, _Mapping]] = ..., vector_length: _Optional[int] = ...) -> None: ...

class Rows(_message.Message):
    __slots__ = ("count", "width", "values", "row_starts", "column_indices", "lists", "table", "records", "open_width")
    COUNT_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    ROW_STARTS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_INDICES_FIELD_NUMBER: _ClassVar[int]
    LISTS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    OPEN_WIDTH_FIELD_NUMBER: _ClassVar[int]
    count: int
    width: int
    values: Array
    row_starts: Array
    column_indices: Array
    lists: _containers.RepeatedCompositeFieldContainer[_struct_pb2.ListValue]
    table: _containers.RepeatedCompositeFieldContainer[Column]
    records: _containers.RepeatedCompositeFieldContainer[_struct_pb2.Struct]
    open_width: bool
    def __init__(self, count: _Optional[int] = ..., width: _Optional[int] = ..., values: _Optional[_Union[Array, _Mapping]] = ..., row_starts: _Optional[_Union[Array, _Mapping]] = ..., column_indices: _Optional[_Union[Array, _Mapping]] = ..., lists: _Optional[_Iterable[_Union[_struct_pb2.ListValue, _Mapping]]] = ..., table: _Optional[_Iterable[_Union[Column, _Mapping]]] = ..., records: _Optional[_Iterable[_Union[_struct_pb2.Struct, _Mapping]]] = ..., open_width: bool = ...) -> None: ...

class Place(_message.Message):
    __slots__ = ("row", "column", "text_start", "text_stop")
    ROW_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    TEXT_START_FIELD_NUMBER: _ClassVar[int]
    TEXT_STOP_FIELD_NUMBER: _ClassVar[int]
    row: int
    column: str
    text_start: int
    text_stop: int
    def __init__(self, row: _Optional[int] = ..., column: _Optional[str] = ..., text_start: _Optional[int] = ..., text_stop: _Optional[int] = ...) -> None: ...

class Chunk(_message.Message):
    __slots__ = ("rows", "labels", "sample_weight", "groups")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    rows: Rows
    labels: Array
    sample_weight: Array
    groups: Array
    def __init__(self, rows: _Optional[_Union[Rows, _Mapping]] = ..., labels: _Optional[_Union[Array, _Mapping]] = ..., sample_weight: _Optional[_Union[Array, _Mapping]] = ..., groups: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...
