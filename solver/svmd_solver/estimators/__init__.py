"""scikit-learn estimators: replacements for those of `sklearn.svm`, and two for raw tables."""

from svmd_solver.estimators.kernel import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from svmd_solver.estimators.linear import LinearSVC, LinearSVR
from svmd_solver.estimators.table import TableClassifier, TableRegressor

__all__ = ["SVC", "SVR", "LinearSVC", "LinearSVR", "NuSVC", "NuSVR", "OneClassSVM", "TableClassifier", "TableRegressor"]

# A pickle records each class's module, which must be the public one so that internal modules can be renamed.
for _name in __all__:
    globals()[_name].__module__ = "svmd_solver"
