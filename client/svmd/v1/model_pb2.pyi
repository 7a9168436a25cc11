import datetime

from google.protobuf import struct_pb2 as _struct_pb2
from google.protobuf import timestamp_pb2 as _timestamp_pb2
from svmd.v1 import data_pb2 as _data_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Options(_message.Message):
    __slots__ = ("algorithm", "c", "kernel", "gamma", "gamma_rule", "sigma", "degree", "coef0", "tol", "max_iter", "class_weight", "class_weight_rule", "probability", "random_state", "multiclass", "decision_function_shape", "loss", "fit_intercept", "intercept_scaling", "cache_size", "n_jobs", "scale", "nu", "epsilon", "max_support_vectors", "penalty")
    ALGORITHM_FIELD_NUMBER: _ClassVar[int]
    C_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    GAMMA_RULE_FIELD_NUMBER: _ClassVar[int]
    SIGMA_FIELD_NUMBER: _ClassVar[int]
    DEGREE_FIELD_NUMBER: _ClassVar[int]
    COEF0_FIELD_NUMBER: _ClassVar[int]
    TOL_FIELD_NUMBER: _ClassVar[int]
    MAX_ITER_FIELD_NUMBER: _ClassVar[int]
    CLASS_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    CLASS_WEIGHT_RULE_FIELD_NUMBER: _ClassVar[int]
    PROBABILITY_FIELD_NUMBER: _ClassVar[int]
    RANDOM_STATE_FIELD_NUMBER: _ClassVar[int]
    MULTICLASS_FIELD_NUMBER: _ClassVar[int]
    DECISION_FUNCTION_SHAPE_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    FIT_INTERCEPT_FIELD_NUMBER: _ClassVar[int]
    INTERCEPT_SCALING_FIELD_NUMBER: _ClassVar[int]
    CACHE_SIZE_FIELD_NUMBER: _ClassVar[int]
    N_JOBS_FIELD_NUMBER: _ClassVar[int]
    SCALE_FIELD_NUMBER: _ClassVar[int]
    NU_FIELD_NUMBER: _ClassVar[int]
    EPSILON_FIELD_NUMBER: _ClassVar[int]
    MAX_SUPPORT_VECTORS_FIELD_NUMBER: _ClassVar[int]
    PENALTY_FIELD_NUMBER: _ClassVar[int]
    algorithm: str
    c: float
    kernel: str
    gamma: float
    gamma_rule: str
    sigma: float
    degree: int
    coef0: float
    tol: float
    max_iter: int
    class_weight: ClassWeights
    class_weight_rule: str
    probability: bool
    random_state: int
    multiclass: str
    decision_function_shape: str
    loss: str
    fit_intercept: bool
    intercept_scaling: float
    cache_size: float
    n_jobs: int
    scale: str
    nu: float
    epsilon: float
    max_support_vectors: int
    penalty: str
    def __init__(self, algorithm: _Optional[str] = ..., c: _Optional[float] = ..., kernel: _Optional[str] = ..., gamma: _Optional[float] = ..., gamma_rule: _Optional[str] = ..., sigma: _Optional[float] = ..., degree: _Optional[int] = ..., coef0: _Optional[float] = ..., tol: _Optional[float] = ..., max_iter: _Optional[int] = ..., class_weight: _Optional[_Union[ClassWeights, _Mapping]] = ..., class_weight_rule: _Optional[str] = ..., probability: bool = ..., random_state: _Optional[int] = ..., multiclass: _Optional[str] = ..., decision_function_shape: _Optional[str] = ..., loss: _Optional[str] = ..., fit_intercept: bool = ..., intercept_scaling: _Optional[float] = ..., cache_size: _Optional[float] = ..., n_jobs: _Optional[int] = ..., scale: _Optional[str] = ..., nu: _Optional[float] = ..., epsilon: _Optional[float] = ..., max_support_vectors: _Optional[int] = ..., penalty: _Optional[str] = ...) -> None: ...

class ClassWeights(_message.Message):
    __slots__ = ("classes", "weights")
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    classes: _data_pb2.Array
    weights: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, classes: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., weights: _Optional[_Iterable[float]] = ...) -> None: ...

class Feature(_message.Message):
    __slots__ = ("name", "kind", "treatment", "lenient", "fill", "importance", "strongest_words", "inferred")
    NAME_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    TREATMENT_FIELD_NUMBER: _ClassVar[int]
    LENIENT_FIELD_NUMBER: _ClassVar[int]
    FILL_FIELD_NUMBER: _ClassVar[int]
    IMPORTANCE_FIELD_NUMBER: _ClassVar[int]
    STRONGEST_WORDS_FIELD_NUMBER: _ClassVar[int]
    INFERRED_FIELD_NUMBER: _ClassVar[int]
    name: str
    kind: str
    treatment: str
    lenient: bool
    fill: float
    importance: float
    strongest_words: _containers.RepeatedCompositeFieldContainer[Words]
    inferred: bool
    def __init__(self, name: _Optional[str] = ..., kind: _Optional[str] = ..., treatment: _Optional[str] = ..., lenient: bool = ..., fill: _Optional[float] = ..., importance: _Optional[float] = ..., strongest_words: _Optional[_Iterable[_Union[Words, _Mapping]]] = ..., inferred: bool = ...) -> None: ...

class Words(_message.Message):
    __slots__ = ("words",)
    WORDS_FIELD_NUMBER: _ClassVar[int]
    words: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, words: _Optional[_Iterable[str]] = ...) -> None: ...

class SearchPoint(_message.Message):
    __slots__ = ("options", "score", "fold_scores", "note")
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    FOLD_SCORES_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    options: _struct_pb2.Struct
    score: float
    fold_scores: _containers.RepeatedScalarFieldContainer[float]
    note: str
    def __init__(self, options: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., score: _Optional[float] = ..., fold_scores: _Optional[_Iterable[float]] = ..., note: _Optional[str] = ...) -> None: ...

class SearchReport(_message.Message):
    __slots__ = ("metric", "folds", "baseline", "points", "best", "cut_short", "score", "points_metric", "rows", "precision", "recall")
    METRIC_FIELD_NUMBER: _ClassVar[int]
    FOLDS_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    POINTS_FIELD_NUMBER: _ClassVar[int]
    BEST_FIELD_NUMBER: _ClassVar[int]
    CUT_SHORT_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    POINTS_METRIC_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    metric: str
    folds: int
    baseline: float
    points: _containers.RepeatedCompositeFieldContainer[SearchPoint]
    best: int
    cut_short: bool
    score: float
    points_metric: str
    rows: int
    precision: float
    recall: float
    def __init__(self, metric: _Optional[str] = ..., folds: _Optional[int] = ..., baseline: _Optional[float] = ..., points: _Optional[_Iterable[_Union[SearchPoint, _Mapping]]] = ..., best: _Optional[int] = ..., cut_short: bool = ..., score: _Optional[float] = ..., points_metric: _Optional[str] = ..., rows: _Optional[int] = ..., precision: _Optional[float] = ..., recall: _Optional[float] = ...) -> None: ...

class Goal(_message.Message):
    __slots__ = ("metric", "positive", "threshold", "min_precision", "min_recall")
    METRIC_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    MIN_PRECISION_FIELD_NUMBER: _ClassVar[int]
    MIN_RECALL_FIELD_NUMBER: _ClassVar[int]
    metric: str
    positive: _data_pb2.Array
    threshold: float
    min_precision: float
    min_recall: float
    def __init__(self, metric: _Optional[str] = ..., positive: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., threshold: _Optional[float] = ..., min_precision: _Optional[float] = ..., min_recall: _Optional[float] = ...) -> None: ...

class Version(_message.Message):
    __slots__ = ("name", "version", "options", "classes", "width", "features", "support_vectors", "kkt_gap", "gamma", "rows", "data_hash", "create_time", "train_seconds", "submitter", "svmd_version", "tags", "size_bytes", "hints", "search", "aliases", "job_id", "format", "chosen", "positive", "threshold", "metric", "score", "baseline", "goal", "time", "budgeted", "file_digest")
    class TagsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    SUPPORT_VECTORS_FIELD_NUMBER: _ClassVar[int]
    KKT_GAP_FIELD_NUMBER: _ClassVar[int]
    GAMMA_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    DATA_HASH_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    TRAIN_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SUBMITTER_FIELD_NUMBER: _ClassVar[int]
    SVMD_VERSION_FIELD_NUMBER: _ClassVar[int]
    TAGS_FIELD_NUMBER: _ClassVar[int]
    SIZE_BYTES_FIELD_NUMBER: _ClassVar[int]
    HINTS_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    FORMAT_FIELD_NUMBER: _ClassVar[int]
    CHOSEN_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    METRIC_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    BUDGETED_FIELD_NUMBER: _ClassVar[int]
    FILE_DIGEST_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    options: Options
    classes: _data_pb2.Array
    width: int
    features: _containers.RepeatedCompositeFieldContainer[Feature]
    support_vectors: int
    kkt_gap: float
    gamma: float
    rows: int
    data_hash: str
    create_time: _timestamp_pb2.Timestamp
    train_seconds: float
    submitter: str
    svmd_version: str
    tags: _containers.ScalarMap[str, str]
    size_bytes: int
    hints: _containers.RepeatedScalarFieldContainer[str]
    search: SearchReport
    aliases: _containers.RepeatedScalarFieldContainer[str]
    job_id: str
    format: int
    chosen: _containers.RepeatedScalarFieldContainer[str]
    positive: _data_pb2.Array
    threshold: float
    metric: str
    score: float
    baseline: float
    goal: Goal
    time: str
    budgeted: bool
    file_digest: str
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., classes: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., width: _Optional[int] = ..., features: _Optional[_Iterable[_Union[Feature, _Mapping]]] = ..., support_vectors: _Optional[int] = ..., kkt_gap: _Optional[float] = ..., gamma: _Optional[float] = ..., rows: _Optional[int] = ..., data_hash: _Optional[str] = ..., create_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ..., train_seconds: _Optional[float] = ..., submitter: _Optional[str] = ..., svmd_version: _Optional[str] = ..., tags: _Optional[_Mapping[str, str]] = ..., size_bytes: _Optional[int] = ..., hints: _Optional[_Iterable[str]] = ..., search: _Optional[_Union[SearchReport, _Mapping]] = ..., aliases: _Optional[_Iterable[str]] = ..., job_id: _Optional[str] = ..., format: _Optional[int] = ..., chosen: _Optional[_Iterable[str]] = ..., positive: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., threshold: _Optional[float] = ..., metric: _Optional[str] = ..., score: _Optional[float] = ..., baseline: _Optional[float] = ..., goal: _Optional[_Union[Goal, _Mapping]] = ..., time: _Optional[str] = ..., budgeted: bool = ..., file_digest: _Optional[str] = ...) -> None: ...

class Model(_message.Message):
    __slots__ = ("name", "latest", "version_count", "aliases")
    class AliasesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    LATEST_FIELD_NUMBER: _ClassVar[int]
    VERSION_COUNT_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    name: str
    latest: int
    version_count: int
    aliases: _containers.ScalarMap[str, int]
    def __init__(self, name: _Optional[str] = ..., latest: _Optional[int] = ..., version_count: _Optional[int] = ..., aliases: _Optional[_Mapping[str, int]] = ...) -> None: ...

class FittedArrays(_message.Message):
    __slots__ = ("svmd_file", "options", "classes", "vectors", "counts", "coefs", "intercepts", "sigmoids", "shift", "factor", "names", "class_sigmoids")
    SVMD_FILE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    VECTORS_FIELD_NUMBER: _ClassVar[int]
    COUNTS_FIELD_NUMBER: _ClassVar[int]
    COEFS_FIELD_NUMBER: _ClassVar[int]
    INTERCEPTS_FIELD_NUMBER: _ClassVar[int]
    SIGMOIDS_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    FACTOR_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    CLASS_SIGMOIDS_FIELD_NUMBER: _ClassVar[int]
    svmd_file: bytes
    options: Options
    classes: _data_pb2.Array
    vectors: _data_pb2.Rows
    counts: _data_pb2.Array
    coefs: _data_pb2.Array
    intercepts: _data_pb2.Array
    sigmoids: _data_pb2.Array
    shift: _data_pb2.Array
    factor: _data_pb2.Array
    names: _containers.RepeatedScalarFieldContainer[str]
    class_sigmoids: _data_pb2.Array
    def __init__(self, svmd_file: _Optional[bytes] = ..., options: _Optional[_Union[Options, _Mapping]] = ..., classes: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., vectors: _Optional[_Union[_data_pb2.Rows, _Mapping]] = ..., counts: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., coefs: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., intercepts: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., sigmoids: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., shift: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., factor: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ..., class_sigmoids: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class AliasMove(_message.Message):
    __slots__ = ("name", "alias", "previous", "version", "rollback", "submitter", "create_time")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ROLLBACK_FIELD_NUMBER: _ClassVar[int]
    SUBMITTER_FIELD_NUMBER: _ClassVar[int]
    CREATE_TIME_FIELD_NUMBER: _ClassVar[int]
    name: str
    alias: str
    previous: int
    version: int
    rollback: bool
    submitter: str
    create_time: _timestamp_pb2.Timestamp
    def __init__(self, name: _Optional[str] = ..., alias: _Optional[str] = ..., previous: _Optional[int] = ..., version: _Optional[int] = ..., rollback: bool = ..., submitter: _Optional[str] = ..., create_time: _Optional[_Union[datetime.datetime, _timestamp_pb2.Timestamp, _Mapping]] = ...) -> None: ...
