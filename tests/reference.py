"""Reference implementations in float64 NumPy, which share no code with the solver."""

from itertools import combinations

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist

KERNELS = ["linear", "poly", "rbf", "exponential", "laplacian", "sigmoid", "tanimoto"]


def to_dense(X):
    return np.asarray(X.toarray() if sparse.issparse(X) else X, np.float64)


def resolve_gamma(svc, X):
    if svc.sigma is not None:
        return 1 / svc.sigma if svc.kernel == "laplacian" else 1 / (2 * svc.sigma**2)
    if not isinstance(svc.gamma, str):
        return svc.gamma
    X = to_dense(X)
    gamma = 1 / X.shape[1] if svc.gamma == "auto" else 1 / (X.shape[1] * X.var()) if X.var() else 1.0
    return np.sqrt(gamma) if svc.kernel in ("exponential", "laplacian") else gamma


def compute_kernel_matrix(svc, gamma, A, B):
    A, B = to_dense(A), to_dense(B)
    if svc.kernel == "rbf":
        return np.exp(-gamma * cdist(A, B, "sqeuclidean"))
    if svc.kernel in ("exponential", "laplacian"):
        return np.exp(-gamma * cdist(A, B))
    if svc.kernel == "linear":
        return A @ B.T
    if svc.kernel == "tanimoto":
        intersection = A @ B.T
        union = cdist(A, B, "sqeuclidean") + intersection
        return np.divide(intersection, union, out=np.ones_like(intersection), where=union > 0)
    argument = gamma * A @ B.T + svc.coef0
    return np.tanh(argument) if svc.kernel == "sigmoid" else argument**svc.degree


def extract_problems(svc, y):
    """Return each binary problem's signs (0 for a row outside it) and beta, from the public attributes."""
    codes, count, dual = np.searchsorted(svc.classes_, y), len(svc.classes_), to_dense(svc.dual_coef_)
    coefs = np.zeros((len(dual), len(y)))
    coefs[:, svc.support_] = dual
    if count == 2:
        return [(2.0 * codes - 1, coefs[0])]
    if getattr(svc, "multiclass", "ovo") == "ovr":
        return [(np.where(codes == class_index, 1.0, -1.0), coefs[class_index]) for class_index in range(count)]
    return [
        (1.0 * (codes == a) - (codes == b), coefs[b - 1] * (codes == a) + coefs[a] * (codes == b))
        for a, b in combinations(range(count), 2)
    ]


def compute_kkt_gap(K, signs, beta, costs):
    """Assert that `beta` is feasible, and return the largest KKT violation."""
    lower, upper = np.where(signs < 0, -costs, 0), np.where(signs > 0, costs, 0)
    assert np.all((lower <= beta) & (beta <= upper))
    assert abs(beta.sum()) <= 1e-9 * np.abs(beta).sum()
    gradient = signs - K @ beta
    return max(0.0, gradient[beta < upper].max(initial=-np.inf) - gradient[beta > lower].min(initial=np.inf))


def compute_max_kkt_gap(svc, X, y, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    X = to_dense(X)
    gamma = resolve_gamma(svc, X[weights > 0])
    X = X - X.mean(axis=0) if svc.kernel == "linear" else X
    K = X if svc.kernel == "precomputed" else compute_kernel_matrix(svc, gamma, X, X)
    costs = svc.C * (weights * svc.class_weight_[np.searchsorted(svc.classes_, y)])
    return max(compute_kkt_gap(K, signs, beta, costs) for signs, beta in extract_problems(svc, y))


def compute_objectives(svc, K, y):
    return np.array([signs @ beta - beta @ K @ beta / 2 for signs, beta in extract_problems(svc, y)])


def compute_margins(svc, X, y, X_test):
    """Return the margins, of shape (test rows, problems)."""
    K = compute_kernel_matrix(svc, resolve_gamma(svc, X), X_test, X)
    return np.column_stack([K @ beta for _, beta in extract_problems(svc, y)]) + svc.intercept_


def make_blobs(row_count=300, width=5, class_count=2, spread=1.0, seed=0, density=1.0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(row_count) % class_count)
    X = rng.normal(size=(class_count, width))[y] + spread * rng.normal(size=(row_count, width))
    return X * (rng.random(X.shape) < density), y
