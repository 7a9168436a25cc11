"""Containers for input rows: a dense matrix, a sparse matrix, a table, or a single record."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from svmd_table.columns import Array, to_column
from svmd_table.errors import InvalidInput

MULTILABEL_HINT = "; several labels are not supported, so train one model per label"


@dataclass(frozen=True)
class Csr:
    """A sparse matrix in CSR format that does not depend on SciPy."""

    data: Array
    indices: Array
    indptr: Array
    shape: tuple[int, int]
    open_width: bool = False  # Whether columns beyond a model's width are allowed, as features unseen in training.

    def __getitem__(self, rows: slice) -> Csr:
        indptr = self.indptr[rows.start : rows.stop + 1]
        entries = slice(indptr[0], indptr[-1])
        return Csr(
            data=self.data[entries],
            indices=self.indices[entries],
            indptr=indptr - indptr[0],
            shape=(len(indptr) - 1, self.shape[1]),
            open_width=self.open_width,
        )


@dataclass(frozen=True)
class Table:
    """Named columns of equal length. `svmd_table.columns` describes the numeric, text and vector layouts."""

    columns: dict[str, Array]

    def __post_init__(self) -> None:
        lengths = {len(column): name for name, column in self.columns.items()}
        if len(lengths) > 1:
            sizes = ", ".join(f"{name!r:.80} has {length}" for length, name in list(lengths.items())[:2])
            raise InvalidInput(f"the table's columns differ in length: {sizes}")

    @property
    def shape(self) -> tuple[int, int]:
        return len(next(iter(self.columns.values()), ())), len(self.columns)

    def __getitem__(self, rows: slice | Array) -> Table:
        return Table({name: column[rows] for name, column in self.columns.items()})


Rows = Array | Csr | Table


class DataSet(NamedTuple):
    """Input rows with their optional labels, sample weights and groups."""

    rows: Any  # `Rows`, except that training uses SciPy's CSR array instead of `Csr`.
    labels: Array | None = None
    sample_weight: Array | None = None
    groups: Array | None = None


def collect_columns(columns: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Collect (name, column) pairs into a dict. Raise InvalidInput for a duplicate name."""
    columns_by_name: dict[str, Any] = {}
    for name, column in columns:
        if columns_by_name.setdefault(name, column) is not column:
            raise InvalidInput(f"the table has two columns named {name!r:.80}")
    return columns_by_name


def create_table(columns: Iterable[tuple[str, Array]]) -> Table:
    return Table(collect_columns(columns))


def convert_records_to_table(records: Sequence[Mapping[Any, Any]]) -> Table:
    names = dict.fromkeys(name for record in records for name in record)
    if len(names) * len(records) > 1_000_000 + 100 * sum(map(len, records)):
        raise InvalidInput(f"the {len(records)} records have {len(names)} distinct keys, and almost none in common")
    return create_table((str(name), to_column([record.get(name) for record in records])) for name in names)


Cell = float | str | None


class Record(NamedTuple):
    """A table of one row, whose cells are numbers, strings or None."""

    cells: dict[str, Cell]

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.cells)

    def to_table(self) -> Table:
        return convert_records_to_table([self.cells])
