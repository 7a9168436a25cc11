"""Generated data for the tests of scores, probabilities and thresholds."""

import numpy as np
import pandas as pd


def to_frame(X):
    """Convert a matrix to a table with the columns x0, x1 and so on."""
    return pd.DataFrame(X).add_prefix("x")


def make_many_classes(class_count, rows_per_class, noise, seed=0):
    """Return X_train, y_train, X_test and y_test for Gaussian clusters in 10 dimensions, with 3,000 test rows."""
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(class_count, 10))
    y_train = np.arange(class_count * rows_per_class) % class_count
    y_test = np.arange(3000) % class_count
    X_train = centers[y_train] + rng.normal(0, noise, (len(y_train), 10))
    return X_train, y_train, centers[y_test] + rng.normal(0, noise, (len(y_test), 10)), y_test


def make_threshold_table(row_count, seed, cutoff=1.5):
    """Return three normal columns, and whether the first plus 0.6 times normal noise exceeds `cutoff`."""
    rng = np.random.default_rng(seed)
    frame = to_frame(rng.normal(size=(row_count, 3)))
    return frame, (frame.x0 + 0.6 * rng.normal(size=row_count) > cutoff).to_numpy()
