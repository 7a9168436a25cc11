"""The registry, job and search tests, on a replica that shares its jobs with another and trains on Dask."""

from tests.server.api.handlers import test_models, test_predictions, test_training
from tests.server.jobs import test_jobs
from tests.server.jobs.test_training import (  # noqa: F401
    test_budgeted_version_matches_the_estimator,
    test_cross_validation_matches_the_library,
    test_default_search_is_reported_with_the_version,
    test_table_model_file_matches_the_library,
)
from tests.server.test_tables import test_text_and_numeric_columns_are_combined  # noqa: F401

FAIL_ON_SKIP = True  # See conftest.py.


def import_tests(*modules):
    """Add every test of `modules` to this module, where the `server` fixture is a replica."""
    for module in modules:
        tests = {name: test for name, test in vars(module).items() if name.startswith("test_")}
        assert tests, f"{module.__name__} has no tests"
        assert not tests.keys() & globals().keys(), f"a test in {module.__name__} would shadow one of the same name"
        globals().update(tests)


import_tests(test_jobs, test_models, test_predictions, test_training)
