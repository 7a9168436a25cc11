"""Numeric columns: formatted numbers, non-numeric cells, and out-of-range counts."""

from collections import Counter

import numpy as np
import pytest

from svmd_solver.preprocessing import Encoder, PreprocessingMode, RecordReader
from svmd_table import Record
from svmd_table.errors import InvalidInput
from tests.solver.preprocessing.fitting import encode_column, encode_table, fit_column, fit_table
from tests.tables import make_birds

VALUES = np.random.default_rng(0).integers(100, 30_000, 60) / 10
FORMATS = {
    "unit": (lambda value: f"{value} kmpl", 1),
    "percent": (lambda value: f"{value}%", 1),
    "accounting": (lambda value: f"$({value:,.2f})", -1),
    "trailing minus": (lambda value: f"{value}-".replace(".", ","), -1),
    "currency code": (lambda value: f"USD {value * 10:,.0f}", 10),
}


@pytest.mark.parametrize("choices", [{}, {"numeric": ["x"]}], ids=["inferred", "specified"])
@pytest.mark.parametrize(("format_value", "factor"), FORMATS.values(), ids=FORMATS)
def test_formatted_numbers_give_the_same_features_as_floats(format_value, factor, choices):
    formatted = list(map(format_value, VALUES))
    floats = VALUES * factor
    preprocessor = fit_column(formatted, **choices)
    assert preprocessor.columns[0].kind == "numeric"
    for cells in (formatted, floats):
        np.testing.assert_allclose(encode_column(preprocessor, cells)[0], floats[:, None], rtol=1e-12)
    batch = RecordReader(Encoder(preprocessor, 0).table).read(Record({"x": formatted[0]}), Counter())
    np.testing.assert_allclose(batch.numbers, [floats[:1]], rtol=1e-12)


@pytest.mark.parametrize("choices", [{}, {"numeric": ["x"]}], ids=["inferred", "specified"])
def test_mixed_units_are_rejected(choices):
    cells = [f"{value} kg" for value in VALUES]
    preprocessor = fit_column(cells, **choices)
    cells[7] = "12 lb"
    message = "column 'x' is numeric, but has '12 lb' at row 7 .* 'lb' where the other values have 'kg'"
    with pytest.raises(InvalidInput, match=message):
        encode_column(preprocessor, cells)
    with pytest.raises(InvalidInput, match=message):
        fit_column(cells, **choices)


def test_a_formatted_number_is_not_a_missing_value():
    preprocessor = fit_table({"x": [f"${value}" for value in VALUES], "z": VALUES[::-1]})
    preprocessor.refuses_empty_rows = True
    assert encode_table(preprocessor, {"x": ["$5", None], "z": [None, 3.0]})[1] == {"gaps": 2}


def test_a_column_listed_in_numeric_parses_a_thousands_separator_unseen_in_training():
    assert encode_column(fit_column(VALUES, numeric=["x"]), ["2,900.5", "100"]) == ([[2900.5], [100]], {})


def test_full_width_digits_are_parsed():
    to_full_width = {ord(character): ord(character) + 0xFEE0 for character in "0123456789.-"}
    cells = ["-1.5", "20", "300"]
    full_width_cells = [cell.translate(to_full_width) for cell in cells]
    assert encode_column(fit_column(cells * 5), full_width_cells) == ([[-1.5], [20], [300]], {})


def test_a_non_numeric_cell_is_rejected_unless_the_type_is_specified():
    frame = make_birds().drop(columns="species")
    frame["Mass"] = frame.Mass.astype(str).mask(frame.index == 9, "heavy")
    with pytest.raises(InvalidInput, match="column 'Mass' is numeric, but has 'heavy' at row 9"):
        fit_table(frame, PreprocessingMode.AUTOMATIC)
    for kind in ("numeric", "categorical"):
        preprocessor = fit_table(frame, PreprocessingMode.AUTOMATIC, "robust", **{kind: ["mass"]})
        assert preprocessor.columns[2].kind == kind
        assert len(encode_table(preprocessor, frame)[0]) == len(frame)


def test_out_of_range_counts_do_not_depend_on_the_exact_extremes():
    probes = np.arange(-200.0, 300.0, 0.25)
    counts = [encode_column(fit_column([low, 50.5, high]), probes)[1] for low, high in [(10.25, 91.5), (11.5, 90.25)]]
    assert counts[0] == counts[1]
    assert 0 < counts[0]["out_of_range"] < len(probes)
