"""Dense, sparse and bit-packed rows, in the single representation that compiled code reads."""

from svmd_solver.data.grouping import find_first_duplicates, order_by_kd_tree
from svmd_solver.data.layout import Centering, Layout, choose_layout, make_dense_layout
from svmd_solver.data.products import (
    KAHAN_THRESHOLD,
    add_row,
    add_rows,
    combine_rows,
    combine_rows_compensated,
    compute_dot_products,
    compute_entry_variance,
    compute_mean_column_variance,
    dot,
)
from svmd_solver.data.samples import (
    SPARSE_ENTRY_FLOPS,
    WORD_FLOPS,
    BitPlan,
    Samples,
    plan_bit_packing,
    remap_columns,
    to_float32,
)

__all__ = [
    "KAHAN_THRESHOLD",
    "SPARSE_ENTRY_FLOPS",
    "WORD_FLOPS",
    "BitPlan",
    "Centering",
    "Layout",
    "Samples",
    "add_row",
    "add_rows",
    "choose_layout",
    "combine_rows",
    "combine_rows_compensated",
    "compute_dot_products",
    "compute_entry_variance",
    "compute_mean_column_variance",
    "dot",
    "find_first_duplicates",
    "make_dense_layout",
    "order_by_kd_tree",
    "plan_bit_packing",
    "remap_columns",
    "to_float32",
]
