"""Formatted numbers: detection, format inference and parsing."""

import pytest

from svmd_table import NumberFormat, NumberFormatError, has_formatted_numbers, infer_number_format, parse_number


def parse_column(cells):
    number_format = infer_number_format(cells)
    return [parse_number(cell, number_format) for cell in cells]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["$22,875", "$950", "-$5", "$-6", "7"], [22875, 950, -5, -6, 7]),
        (["$(85.50)", "($1,085.50)", "$ 3.25"], [-85.5, -1085.5, 3.25]),
        (["28,5-", "1.234,5", "1.234", "31.9"], None),
        (["28,5-", "1.234,5", "1.234"], [-28.5, 1234.5, 1234]),
        (["28,5-", "31.9"], [-28.5, 31.9]),
        (["USD 3,420", "12 USD", "USD1,000,000"], [3420, 12, 1e6]),
        (["1\N{NARROW NO-BREAK SPACE}234,50 €", "\N{MINUS SIGN}3,00 €"], [1234.5, -3]),
        (["CHF 1'234.50", "CHF .5"], [1234.5, 0.5]),
        (["₹1,23,456", "₹999"], [123456, 999]),
        (["28.5%", "(3%)", "(4)%", "5 %", "0"], [28.5, -3, -4, 5, 0]),
        (["28.5 kmpl", "13kmpl", "unknown"], [28.5, 13, None]),
        (["1 day", "3 days"], [1, 3]),
        (["-3.5 °C", "20°C"], [-3.5, 20]),
        (["80 m²", "1,200 m²"], [80, 1200]),
        (["1", "2", "3", "12b", "(4", "-5-"], [1, 2, 3, None, None, None]),
        (["12 kg", "13 kg", "20 lb"], None),
        (["$5", "$6", "€5"], None),
        (["1.5K", "2K", "900"], None),
        (["1", "2", "30%"], None),
        (["$1.2M", "$900K"], None),
        (["5 ms", "6 m"], None),
        (["987 kg", "1.234 kg"], None),
        (["987 €", "1.234 €"], [987, 1234]),
        (["Rp 15.000", "Rp 2.500"], [15000, 2500]),
        (["$3.459", "$3.199"], [3.459, 3.199]),
        (["3.851 €", "50 €"], [3851, 50]),
        (["1.459 €", "1.599 €"], None),
        (["RM1,200", "RM95.50"], [1200, 95.5]),
        (["R 1 200,50", "R95,00"], [1200.5, 95]),
        (["S/ 12.50", "S/ 7"], [12.5, 7]),
        ([" $1,200.00 ", " $-   "], [1200, 0]),
        (["199,- kr", "1.299,- kr"], [199, 1299]),
        (["\N{NON-BREAKING HYPHEN}3 kg", "4 KG"], [-3, 4]),
        (["5 MB", "6 Mb"], None),
        (["1 inch", "2 inches"], [1, 2]),
        (['15.6"', '13"'], [15.6, 13]),
        (["6.5 l/100km", "7 l/100km"], [6.5, 7]),
        (["1.234", "2,345-"], None),
    ],
)
def test_a_column_is_parsed_with_one_format_or_rejected(cells, expected):
    if expected is None:
        with pytest.raises(NumberFormatError):
            parse_column(cells)
    else:
        assert parse_column(cells) == expected


def test_the_stored_decimal_mark_resolves_an_ambiguous_cell():
    assert [parse_number("1,234 €", NumberFormat("€", mark)) for mark in ".,"] == [1234, 1.234]
    assert parse_number("1,234", None) is None


def test_a_number_without_the_unit_is_ambiguous_if_the_thousands_separator_is_a_point():
    number_format = NumberFormat("kg", ",")
    with pytest.raises(NumberFormatError, match="decimals or thousands"):
        parse_number("1.234", number_format)
    assert [parse_number(cell, number_format) for cell in ("1.2340", "1.234 kg")] == [1.234, 1234]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5%", "10%", "NA"], True),
        ([f"{index} widgets" for index in range(20)], True),
        ([f"{index},5" for index in range(20)], True),
        ([f"{index} {unit}" for index in range(20) for unit in ("kg", "lb")], True),
        ([f"{index}.5 {unit}" for index in range(20) for unit in ("kmpl", "km/kg")], True),
        ([f"{index}{seat}" for index in range(20) for seat in "ABC"], False),
        ([f"{index} {street} St" for index in range(20) for street in ("Elm", "Main")], False),
        ([f"INV {index}" for index in range(20)], False),
        ([f"9E{2900 + index}" for index in range(20)], False),
        ([str(index) for index in range(20)], False),
        (["1 day", "2 weeks", "3 months"], False),
        (["1 year", "2 years", "10+ years"], False),
        ([f"{size}{fit}" for size in range(30, 44) for fit in "SML"], False),
        (["2G", "3G", "4G"], False),
        (["TL1", "TL2"], False),
        ([f"R{index}" for index in range(100, 120)], False),
        (["40K", "55K"], True),
        (["1st", "2nd", "3rd"], False),
        (["1,2", "2,3", "1"], False),
    ],
)
def test_codes_and_levels_are_not_formatted_numbers(cells, expected):
    assert has_formatted_numbers(cells) is expected
