"""Trains in process from the arguments of `Client.train`, for matrices and tables of any task."""

from svmd_solver.pipeline import Pipeline, TrainingConfig, convert_inputs, cross_validate_pipeline, train_pipeline
from svmd_table import as_rows


class TrainedModel:
    """The result of `train`. `info` has the fields of a version that do not come from the registry."""

    def __init__(self, result):
        self.info = result.info
        self.model_file = result.model_file
        self.pipeline = Pipeline.from_bytes(result.model_file)

    def predict(self, X):
        return self.pipeline.model.decode_labels(self.pipeline.predict(as_rows(X)).y_pred)

    def predict_proba(self, X):
        return self.pipeline.predict(as_rows(X)).probabilities

    def decision_function(self, X):
        return self.pipeline.predict(as_rows(X), scores=True).scores


def _call(function, X, y=None, sample_weight=None, groups=None, **keywords):
    data, config = convert_inputs(X, y, sample_weight, groups, TrainingConfig.from_keywords(**keywords))
    return function(data.rows, data.labels, config, sample_weight=data.sample_weight, groups=data.groups)


def train(X, y=None, **keywords):
    """Train as `Client.train` does. With `search={...}`, that is as `Client.tune` does."""
    return TrainedModel(_call(train_pipeline, X, y, **keywords))


def cross_validate(X, y=None, search=None, **keywords):
    """Cross-validate as `Client.cross_validate` does, with the search's keywords in `search`."""
    return _call(cross_validate_pipeline, X, y, search={"grid": {}} | (search or {}), **keywords)
