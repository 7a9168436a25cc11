"""Measures correctness. Each figure is recomputed in float64 by independent code."""

import numpy as np
from libsvm import svmutil
from sklearn import svm
from sklearn.metrics import log_loss, recall_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import MinMaxScaler

import svmd_solver
from benchmarks import data
from benchmarks.timing import CACHE_OPTIONS, print_header, print_row
from svmd_solver import SVC
from tests import reference


def measure_exactness():
    print_header("case", "C", "gamma", "KKT gap, recomputed")
    hard = [
        ("a9a", 32, 2**-7),
        ("ijcnn1", 4096, 0.5),
        ("svmguide1", 1, 0.25),
        ("cod-rna", 10, 0.125),
        ("cod-rna", 1000, 1e-4),
    ]
    for name, C, gamma in hard:
        X, y, _, _ = data.load_split(data.filter_available([name])[0], 10_000, standardize=False, dtype=float)
        print_row(
            f"{name}, unscaled", C, gamma, f"{reference.compute_max_kkt_gap(SVC(C=C, gamma=gamma).fit(X, y), X, y):.5f}"
        )
    print()
    print_header("test accuracy", "as given", "scaled to [-1, 1]", "and tuned")
    for name, tuned in (("svmguide1", {"C": 2, "gamma": 2}), ("svmguide3", {"C": 128, "gamma": 0.125})):
        X, y, X_test, y_test = data.load_split(name, dtype=float)
        X_scaled, X_test_scaled = map(MinMaxScaler((-1, 1)).fit(X).transform, (X, X_test))
        scores = (
            SVC(gamma="auto").fit(X, y).score(X_test, y_test),
            SVC(gamma="auto").fit(X_scaled, y).score(X_test_scaled, y_test),
            SVC(**tuned).fit(X_scaled, y).score(X_test_scaled, y_test),
        )
        print_row(name, *(f"{score:.3%}" for score in scores))


def _compute_dual_objective(model, X, y, epsilon=0.1):
    """The objective that each formulation minimizes, with LIBSVM's scaling of nu-SVC undone."""
    beta, K = model.dual_coef_[0], rbf_kernel(X[model.support_], gamma=model.gamma)
    class_name = type(model).__name__
    beta = beta * (model.nu * len(y) / np.abs(beta).sum() if class_name == "NuSVC" else 1)
    return (
        beta @ K @ beta / 2
        - y[model.support_] @ beta * ("SVR" in class_name)
        + epsilon * np.abs(beta).sum() * (class_name == "SVR")
    )


def compare_objectives():
    print_header("case", "kernel", "multiclass", "objective, worst shortfall", "labels equal", "KKT gap")
    for name in data.filter_available(["a9a", "usps"]):
        X, y, X_test, _ = data.load_split(name, 2500, dtype=float)
        for kernel in reference.KERNELS:
            for scheme in ["ovo", "ovr"][: 1 + (name == "usps")]:
                model = SVC(kernel=kernel, multiclass=scheme).fit(X, y)
                K, K_test = (
                    reference.compute_kernel_matrix(model, reference.resolve_gamma(model, X), rows, X)
                    for rows in (X, X_test[:3000])
                )
                peer = svm.SVC(kernel="precomputed", break_ties=True)
                peer = (peer if scheme == "ovo" else OneVsRestClassifier(peer)).fit(K, y)
                parts = (
                    zip(peer.estimators_, (y == label for label in model.classes_), strict=True)
                    if scheme == "ovr"
                    else [(peer, y)]
                )
                best = np.concatenate(
                    [reference.compute_objectives(estimator, K, labels) for estimator, labels in parts]
                )
                equal = np.mean(model.predict(X_test[:3000]) == peer.predict(K_test))
                print_row(
                    name,
                    kernel,
                    scheme,
                    float(np.max(1 - reference.compute_objectives(model, K, y) / best)),
                    f"{equal:.2%}",
                    f"{reference.compute_max_kkt_gap(model, X, y):.5f}",
                )
    print()
    print_header("formulation", "case", "objective at tol=1e-6, relative excess")
    for class_name in ("NuSVC", "SVR", "NuSVR", "OneClassSVM"):
        for name in data.filter_available(
            ["cadata", "abalone", "cpusmall"] if "SVR" in class_name else ["svmguide1", "heart_scale", "cod-rna"]
        ):
            X, y, _, _ = data.load_split(name, 3000, standardize=True, dtype=float)
            y = (y - y.mean()) / y.std() if "SVR" in class_name else y
            objective, best = (
                _compute_dual_objective(getattr(library, class_name)(tol=1e-6, gamma=1 / X.shape[1]).fit(X, y), X, y)
                for library in (svmd_solver, svm)
            )
            print_row(class_name, name, float((objective - best) / abs(best)))


def compare_text_labels():
    print_header("case", "labels equal to LIBSVM's")
    for name in data.filter_available(data.TEXT_DATASETS):
        X, y, X_test, _ = data.load_split(name, dtype=float)
        labels = [
            estimator.fit(X, y).predict(X_test)
            for estimator in (
                SVC(**data.get_options(name)),
                svm.SVC(**data.get_options(name), **CACHE_OPTIONS, break_ties=True),
            )
        ]
        print_row(name, f"{np.mean(labels[0] == labels[1]):.2%}")


def compare_probabilities():
    print_header("case", "test log loss", "LIBSVM's")
    for name in data.filter_available(["letter", "usps", "a9a"]):
        X, y, X_test, y_test = data.load_split(name, dtype=float)
        model = SVC(**data.get_options(name), probability=True).fit(X, y)
        peer = svmutil.svm_train(
            y, data.load_sparse(name)[0], f"-c {model.C} -g {model.model_.kernel.gamma} -b 1 -m 4000 -q"
        )
        peer_probabilities = np.array(svmutil.svm_predict(y_test, data.load_sparse(name)[2], peer, "-b 1 -q")[2])[
            :, np.argsort(peer.get_labels())
        ]
        print_row(
            name, *(f"{log_loss(y_test, table):.4f}" for table in (model.predict_proba(X_test), peer_probabilities))
        )
    X, y, X_test, y_test = data.load_sparse(data.filter_available(["ijcnn1"])[0])
    models = (
        SVC(**data.get_options("ijcnn1"), class_weight="balanced", probability=probability).fit(X, y)
        for probability in (False, True)
    )
    print(
        "\nijcnn1, balanced: the rare class's recall without and with probabilities:",
        *(f"{recall_score(y_test, estimator.predict(X_test)):.2%}" for estimator in models),
    )
