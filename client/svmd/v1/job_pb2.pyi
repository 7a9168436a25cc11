import datetime

from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from svmd.v1 import data_pb2 as _data_pb2
from svmd.v1 import model_pb2 as _model_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_QUEUED: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_SUCCEEDED: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_SUCCEEDED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState

class ColumnChoices(_message.Message):
    __slots__ = ("ignore", "categorical", "numeric", "strictly_numeric", "times", "text")
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    CATEGORICAL_FIELD_NUMBER: _ClassVar[int]
    NUMERIC_FIELD_NUMBER: _ClassVar[int]
    STRICTLY_NUMERIC_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    ignore: _containers.RepeatedScalarFieldContainer[str]
    categorical: _containers.RepeatedScalarFieldContainer[str]
    numeric: _containers.RepeatedScalarFieldContainer[str]
    strictly_numeric: _containers.RepeatedScalarFieldContainer[str]
    times: _containers.RepeatedScalarFieldContainer[str]
    text: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, ignore: _Optional[_Iterable[str]] = ..., categorical: _Optional[_Iterable[str]] = ..., numeric: _Optional[_Iterable[str]] = ..., strictly_numeric: _Optional[_Iterable[str]] = ..., times: _Optional[_Iterable[str]] = ..., text: _Optional[_Iterable[str]] = ...) -> None: ...

class Search(_message.Message):
    __slots__ = ("grid", "fill_grid", "metric", "positive", "folds", "time_budget_seconds")
    class GridEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _struct_pb2.ListValue
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_struct_pb2.ListValue, _Mapping]] = ...) -> None: ...
    GRID_FIELD_NUMBER: _ClassVar[int]
    FILL_GRID_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_FIELD_NUMBER: _ClassVar[int]
    FOLDS_FIELD_NUMBER: _ClassVar[int]
    TIME_BUDGET_SECONDS_FIELD_NUMBER: _ClassVar[int]
    grid: _containers.MessageMap[str, _struct_pb2.ListValue]
    fill_grid: bool
    metric: str
    positive: _data_pb2.Array
    folds: int
    time_budget_seconds: float
    def __init__(self, grid: _Optional[_Mapping[str, _struct_pb2.ListValue]] = ..., fill_grid: bool = ..., metric: _Optional[str] = ..., positive: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., folds: _Optional[int] = ..., time_budget_seconds: _Optional[float] = ...) -> None: ...

class JobSpec(_message.Message):
    __slots__ = ("name", "options", "search", "columns", "like", "tags", "request_id", "deadline_seconds", "shape", "goal", "time", "categorical_labels", "declared_categorical")
    class TagsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    DEADLINE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    CATEGORICAL_LABELS_FIELD_NUMBER: _ClassVar[int]
    DECLARED_CATEGORICAL_FIELD_NUMBER: _ClassVar[int]
    name: str
    options: _model_pb2.Options
    search: Search
    columns: ColumnChoices
    like: str
    tags: _containers.ScalarMap[str, str]
    request_id: str
    deadline_seconds: float
    shape: Shape
    goal: _model_pb2.Goal
    time: str
    categorical_labels: bool
    declared_categorical: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., options: _Optional[_Union[_model_pb2.Options, _Mapping]] = ..., search: _Optional[_Union[Search, _Mapping]] = ..., columns: _Optional[_Union[ColumnChoices, _Mapping]] = ..., like: _Optional[str] = ..., tags: _Optional[_Mapping[str, str]] = ..., request_id: _Optional[str] = ..., deadline_seconds: _Optional[float] = ..., shape: _Optional[_Union[Shape, _Mapping]] = ..., goal: _Optional[_Union[_model_pb2.Goal, _Mapping]] = ..., time: _Optional[str] = ..., categorical_labels: bool = ..., declared_categorical: _Optional[_Iterable[str]] = ...) -> None: ...

class Shape(_message.Message):
    __slots__ = ("rows", "width", "entries", "size_bytes")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    rows: int
    width: int
    entries: int
    size_bytes: int
    def __init__(self, rows: _Optional[int] = ..., width: _Optional[int] = ..., entries: _Optional[int] = ..., size_bytes: _Optional[int] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("stage", "done", "total", "kkt_gap")
    STAGE_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    KKT_GAP_FIELD_NUMBER: _ClassVar[int]
    stage: str
    done: int
    total: int
    kkt_gap: float
    def __init__(self, stage: _Optional[str] = ..., done: _Optional[int] = ..., total: _Optional[int] = ..., kkt_gap: _Optional[float] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "name", "state", "progress", "attempts", "submitter", "create_time", "finish_time", "error_reason", "error_message", "version", "search", "error_place")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    ATTEMPTS_FIELD_NUMBER: _ClassVar[int]
    SUBMITTER_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    FINISH_TIME_FIELD_NUMBER: _ClassVar[int]
    ERROR_REASON_FIELD_NUMBER: _ClassVar[int]
    ERROR_MESSAGE_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    ERROR_PLACE_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    state: JobState
    progress: Progress
    attempts: int
    submitter: str
    create_time: _timestamp_pb2.Timestamp
    finish_time: _timestamp_pb2.Timestamp
    error_reason: str
    error_message: str
    version: _model_pb2.Version
    search: _model_pb2.SearchReport
    error_place: _data_pb2.Place
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., progress: _Optional[_Union[Progress, _Mapping]] = ..., attempts: _Optional[int] = ..., submitter: _Optional[str] = ..., create_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., finish_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., error_reason: _Optional[str] = ..., error_message: _Optional[str] = ..., version: _Optional[_Union[_model_pb2.Version, _Mapping]] = ..., search: _Optional[_Union[_model_pb2.SearchReport, _Mapping]] = ..., error_place: _Optional[_Union[_data_pb2.Place, _Mapping]] = ...) -> None: ...
