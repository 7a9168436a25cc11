"""Decompresses and decodes a file, detects its format, and calls the reader for that format.

The readers are imported on demand, because importing PyArrow would slow down the commands that read no file.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import sys
import zlib
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from svmd import InvalidInput
from svmd_cli.readers.dataset import QUOTING_STYLES, Dataset, FileFormat, ReadOptions

# A magic number made of letters is matched with the bytes that follow it, because it could also be a column name.
_COMPRESSION_MODULES: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh[1-9](?:1AY&SY|\x17rE8P)": bz2, rb"\xfd7zXZ": lzma}
_PARQUET_MAGIC = b"PAR1"  # At both ends of a complete file.
_PARQUET_FIRST_PAGE = b"PAR1\x15"  # Identifies a truncated file too.
_NUMPY_MAGICS = (b"\x93NUMPY", b"PK\x03\x04")
_UTF_16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_DOS_EOF = "\x1a"  # Ctrl-Z, which `copy a.csv + b.csv` appends on Windows.
_ARFF_START = re.compile(r"(?:\s*+%.*+)*+\s*+@relation\s", re.IGNORECASE)
_JSON_SPACE = r"(?:\s|//.*)*+"  # Includes comments, so that a comment is reported as invalid JSON.
_JSON_START = re.compile(rf'{_JSON_SPACE}(?:(?:\[{_JSON_SPACE})?\{{{_JSON_SPACE}"|\[\s*+\[)')
_CODE_FENCE = re.compile(r" {0,3}(?:`{3,}|~{3}) ?[\w+-]*[ \t]*")

_MAX_DECOMPRESSED_BYTES = 8 << 30
_CHUNK_BYTES = 1 << 24
_PROBED_CHARACTERS = 1000
_MAX_NUL_COUNT = 10  # In the probed characters. Text may contain a stray NUL, but UTF-16 has one per letter.
_MAX_LINES_BEFORE_FENCE = 10  # A later code fence is more likely part of a cell.
_SUPPORTED_FORMATS = "svmd reads CSV, TSV, JSON, ARFF, Parquet, NumPy and LIBSVM text, plain or as gzip, bzip2 or xz"


@cache
def read_stdin() -> bytes:
    """Return all of stdin. It is cached because `svmd promote` may read its file once for each of two models."""
    return sys.stdin.buffer.read()


def _decompress(content: bytes) -> bytes:
    module = next((module for magic, module in _COMPRESSION_MODULES.items() if re.match(magic, content)), None)
    if module is None:
        return content
    decompressed = io.BytesIO()
    try:
        with module.open(io.BytesIO(content)) as file:
            while chunk := file.read(_CHUNK_BYTES):
                decompressed.write(chunk)
                if decompressed.tell() > _MAX_DECOMPRESSED_BYTES:
                    raise InvalidInput(f"the decompressed size exceeds {_MAX_DECOMPRESSED_BYTES >> 30} GB")
    except (OSError, lzma.LZMAError) as error:
        raise InvalidInput(f"decompression failed: {error}") from None
    return decompressed.getvalue()


def _decode(content: bytes, encoding: str) -> str:
    """Decode with universal newlines. A byte-order mark identifies UTF-16, which Excel saves as "Unicode text"."""
    if encoding == FileFormat().encoding and content.startswith(_UTF_16_BOMS):
        encoding = "utf-32" if content.startswith(codecs.BOM_UTF32_LE) else "utf-16"
    return io.TextIOWrapper(io.BytesIO(content), encoding).read().removesuffix(_DOS_EOF)


def _extract_code_block(text: str) -> str:
    """Return the content of the text's Markdown code block with its line numbers preserved, or else the whole text."""
    first_lines = text.split("\n", _MAX_LINES_BEFORE_FENCE)[:_MAX_LINES_BEFORE_FENCE]
    start = next((index for index, line in enumerate(first_lines) if _CODE_FENCE.fullmatch(line)), None)
    if start is None or "".join(first_lines[:start]).count('"') % 2:  # An odd count puts the fence in a quoted cell.
        return text
    lines = text.split("\n")
    fences = [index for index, line in enumerate(lines) if _CODE_FENCE.fullmatch(line)]
    if len(fences) == 1:
        raise InvalidInput(
            f"line {start + 1} is a Markdown code fence with no matching fence; the file may be truncated"
        )
    if len(fences) > 2:
        raise InvalidInput(f"line {fences[2] + 1} starts a second Markdown code block; keep only the one with the data")
    return "\n" * (start + 1) + "".join(f"{line}\n" for line in lines[start + 1 : fences[1]])


def _read_text(text: str, file_format: FileFormat, options: ReadOptions) -> Dataset:
    from svmd_cli.readers.libsvm import read_libsvm, reject_malformed_libsvm, should_read_as_libsvm

    if text.count("\0", 0, _PROBED_CHARACTERS) > _MAX_NUL_COUNT:
        raise InvalidInput(f"the file is binary, or needs --encoding utf-16-le; {_SUPPORTED_FORMATS}")
    text = _extract_code_block(text)
    if _JSON_START.match(text):
        from svmd_cli.readers.typed_formats import read_json_records

        return read_json_records(text, file_format, options)
    if _ARFF_START.match(text):
        from svmd_cli.readers.arff import read_arff

        return read_arff(text, file_format, options)
    if should_read_as_libsvm(text, file_format, options):
        return read_libsvm(text, file_format, options)
    if file_format.separator is None:
        reject_malformed_libsvm(text)
    from svmd_cli.readers.delimited import read_delimited

    return read_delimited(text, file_format, options)


def _read_bytes(content: bytes, file_format: FileFormat, options: ReadOptions) -> Dataset:
    has_parquet_magic = content.startswith(_PARQUET_MAGIC) and content.endswith(_PARQUET_MAGIC)
    if has_parquet_magic or content.startswith(_PARQUET_FIRST_PAGE):
        from svmd_cli.readers.typed_formats import read_parquet

        return read_parquet(content, file_format, options)
    if content.startswith(_NUMPY_MAGICS):
        from svmd_cli.readers.typed_formats import read_numpy

        return read_numpy(content, file_format, options)
    return _read_text(_decode(content, file_format.encoding), file_format, options)


def read_dataset(path: Path, file_format: FileFormat, options: ReadOptions | None = None) -> Dataset:
    """Read a file, or stdin if `path` is "-". The format is detected from the content.

    Without `options`, the file is read as labeled training data for a new model.
    """
    from svmd_cli.readers.labels import prepare_labels

    options = options or ReadOptions(is_training=True)
    if file_format.decimal not in (None, ".", ","):
        raise InvalidInput(f"--decimal is {file_format.decimal!r}, but must be . or ,")
    if file_format.quoting not in (None, *QUOTING_STYLES):
        raise InvalidInput(f"--quoting is {file_format.quoting!r}, but must be one of {', '.join(QUOTING_STYLES)}")
    try:
        content = read_stdin() if str(path) == "-" else path.read_bytes()
        dataset = _read_bytes(_decompress(content), file_format, options)
        return prepare_labels(dataset, file_format, options) if options.needs_labels else replace(dataset, labels=None)
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(
            f"{path} is not valid {error.encoding} at line {line_number}; specify its encoding, "
            f"as in --encoding cp1252 or --encoding utf-16. If it is not a text file: {_SUPPORTED_FORMATS}"
        ) from None
    except (ValueError, LookupError, EOFError, zlib.error, BadZipFile) as error:
        raise InvalidInput(f"{path}: {error}") from None
