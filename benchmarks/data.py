"""The benchmark's data sets, from LIBSVM text files."""

import bz2
import gzip
import lzma
import urllib.request
from functools import cache
from pathlib import Path

import numpy as np
from sklearn.datasets import load_svmlight_files

directory = Path(__file__).parent / "data"
CASES = {
    "heart_scale": (1, "scale"),
    "a9a": (1, "scale"),
    "ijcnn1": (32, 2),
    "w8a": (8, 0.05),
    "cod-rna": (8, 0.5),
    "connect-4": (1, "scale"),
    "letter": (16, "scale"),
    "covtype15k": (100, "scale"),
    "usps": (10, "scale"),
    "mnist10k": (10, "scale"),
    "reuters": (10, 1),
    "sector": (10, 1),
}
TEXT_DATASETS = ("reuters", "sector")
_BASE_URL = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets"
_DOWNLOAD_PATHS = {
    "heart_scale": ["binary/heart_scale"],
    "a9a": ["binary/a9a", "binary/a9a.t"],
    "ijcnn1": ["binary/ijcnn1.bz2", "binary/ijcnn1.t.bz2"],
    "w8a": ["binary/w8a"],
    "cod-rna": ["binary/cod-rna", "binary/cod-rna.t"],
    "connect-4": ["multiclass/connect-4"],
    "letter": ["multiclass/letter.scale", "multiclass/letter.scale.t"],
    "usps": ["multiclass/usps.bz2", "multiclass/usps.t.bz2"],
    "pendigits": ["multiclass/pendigits", "multiclass/pendigits.t"],
    "mnist10k": ["multiclass/mnist.t.bz2"],
    "sector": ["multiclass/sector/sector.scale.bz2", "multiclass/sector/sector.t.scale.bz2"],
    "svmguide1": ["binary/svmguide1", "binary/svmguide1.t"],
    "svmguide2": ["multiclass/svmguide2"],
    "svmguide3": ["binary/svmguide3", "binary/svmguide3.t"],
    **{name: [f"regression/{name}"] for name in ("cadata", "abalone", "cpusmall")},
}


def download_datasets():
    directory.mkdir(parents=True, exist_ok=True)
    for name, sources in _DOWNLOAD_PATHS.items():
        for part, source in zip(("train", "test"), sources, strict=False):
            if not any(directory.glob(f"{name}.{part}.svm*")):
                with urllib.request.urlopen(f"{_BASE_URL}/{source}") as response:
                    (directory / f"{name}.{part}.svm{'.bz2' * source.endswith('.bz2')}").write_bytes(response.read())


def filter_available(names):
    available = [name for name in names if any(directory.glob(f"{name}.train.svm*"))]
    if not available:
        raise SystemExit(
            f'{directory} has none of {", ".join(names)}; try make bench ARGS="--download", or "--data DIRECTORY"'
        )
    return available


@cache
def load_sparse(name):
    """Return sparse X, y, X_test and y_test. Without a test file, the test data is the training data."""
    paths = [path for part in ("train", "test") for path in sorted(directory.glob(f"{name}.{part}.svm*"))[:1]]
    files = [
        {".xz": lzma.open, ".bz2": bz2.open, ".gz": gzip.open}.get(path.suffix, open)(path, "rb") for path in paths
    ]
    parts = load_svmlight_files(files, zero_based=False)
    for matrix in parts[::2]:
        matrix.indices, matrix.indptr = matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)
    return (parts * 2)[:4]


def load_split(name, row_count=None, standardize=None, dtype=np.float32):
    """Return `row_count` random training rows and up to 20,000 test rows. Only text data stays sparse."""
    X, y, X_test, y_test = load_sparse(name)
    indices = np.sort(np.random.default_rng(0).permutation(len(y))[:row_count])
    X, y, X_test, y_test = X[indices], y[indices], X_test[:20_000], y_test[:20_000]
    if name not in TEXT_DATASETS:
        X, X_test = X.toarray(), X_test.toarray()
    if name == "cod-rna" if standardize is None else standardize:
        X, X_test = (X - X.mean(0)) / X.std(0), (X_test - X.mean(0)) / X.std(0)
    return X.astype(dtype), y, X_test.astype(dtype), y_test


def get_options(name):
    return dict(zip(("C", "gamma"), CASES[name], strict=True))
