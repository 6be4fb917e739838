"""The estimator as the paper states it: one weighted least-squares problem per target, in NumPy."""

from itertools import combinations_with_replacement

import numpy as np

SHAPES = {
    "gaussian": lambda u: np.exp(-(u**2) / 2),
    "epanechnikov": lambda u: np.clip(1 - u**2, 0, None),
    "biweight": lambda u: np.clip(1 - u**2, 0, None) ** 2,
    "triweight": lambda u: np.clip(1 - u**2, 0, None) ** 3,
    "tricube": lambda u: np.clip(1 - abs(u) ** 3, 0, None) ** 3,
    "triangular": lambda u: np.clip(1 - abs(u), 0, None),
    "uniform": lambda u: 1.0 * (abs(u) <= 1),
}


def sample(seed, rows=150, columns=2, noise=0.2):
    """Uniform points and a noisy smooth surface."""
    generator = np.random.default_rng(seed)
    x = generator.uniform(size=(rows, columns))
    return x, np.sin(5 * x[:, 0]) + np.cos(4 * x[:, -1]) * x[:, 0] + generator.normal(0, noise, rows)


def terms(z, degree):
    """All products of the columns up to this order."""
    every = [t for k in range(degree + 1) for t in combinations_with_replacement(range(z.shape[1]), k)]
    return np.stack([z[:, list(term)].prod(1) for term in every], axis=1)


def operator(x, target, h, *, basis=None, degree=1, kernel="gaussian", product=False, weights=1.0):
    """The matrix that maps y to α̂ of (3)."""
    x, target = np.reshape(x, (len(x), -1)), np.atleast_1d(target)
    u = np.linalg.solve(h, (x - target).T).T if np.ndim(h) == 2 else (x - target) / h
    shape = SHAPES.get(kernel, kernel)
    root = np.sqrt(weights * (shape(u).prod(1) if product else shape(np.linalg.norm(u, axis=1))))
    z = x - target if basis is None else (np.asarray(basis(x.T)).T - np.asarray(basis(target)))
    design = root[:, None] * terms(z, degree)
    scale = np.linalg.norm(design, axis=0)
    return np.linalg.pinv(design / scale) * root / scale[:, None]


def hat(x, targets, h, **options):
    """The equivalent kernel of each target, (m, n)."""
    return np.array([operator(x, target, h, **options)[0] for target in targets])


def smooth(x, y, targets, h, **options):
    return hat(x, targets, h, **options) @ y


def cv_error(x, y, h, *, groups=None, weights=None, **options):
    """Refit without each row's group."""
    groups = np.arange(len(x)) if groups is None else groups
    weights = np.ones(len(x)) if weights is None else weights
    fits = [
        operator(x, x[i], h, weights=weights * (groups != groups[i]), **options)[0] @ y for i in range(len(x))
    ]
    return np.sqrt(weights @ (y - fits) ** 2 / (weights @ y**2))


def linear_cv_errors(x, y, bandwidths):
    """Gaussian local linear leave-one-out RSEs at many bandwidths, by batched normal equations."""
    x = np.reshape(x, (len(x), -1))
    offsets = (x[None] - x[:, None]) / x.std(0)
    design = np.concatenate([np.ones((len(x), len(x), 1)), offsets], axis=2)
    errors = []
    for h in bandwidths:
        exponent = 0.5 * offsets**2 @ (x.std(0) / h) ** 2
        np.fill_diagonal(exponent, np.inf)
        weighted = (design * np.exp(exponent.min(1, keepdims=True) - exponent)[..., None]).swapaxes(1, 2)
        gram = weighted @ design
        if (np.linalg.cond(gram) > 1e11).any():
            errors.append(np.inf)
        else:
            fits = np.linalg.solve(gram, (weighted @ y)[..., None])[:, 0, 0]
            errors.append(np.linalg.norm(y - fits) / np.linalg.norm(y))
    return np.array(errors)


def central_difference(function, point, direction, step=1e-6):
    return (function(point + step * direction) - function(point - step * direction)) / (2 * step)


def ridge_hat(x, targets, h, ridge, *, warp=lambda x: x, degree=1, kernel="gaussian", weights=1.0, kept=True):
    """The equivalent kernels with the slopes shrunk toward 0, and distances taken after `warp`."""
    weights = weights * np.ones(len(x)) / np.mean(weights)
    spread, evened = (
        np.average((a - np.average(a, 0, weights)) ** 2, 0, weights) ** 0.5 for a in (x, warp(x))
    )
    rows = []
    for target in targets:
        w = kept * weights * SHAPES[kernel](np.linalg.norm((warp(x) - warp(target[None])) / h, axis=1))
        stretch = evened / spread / central_difference(warp, target[None], 1.0, 1e-5)
        penalty = ridge * terms(stretch**2 * h**2 / (evened**2 + h**2), degree)[0] * w.sum() / (1 + w.sum())
        centre = np.average(x, 0, w)
        design, row = (terms((each - centre) / spread, degree) for each in (x, target[None]))
        gram = design.T * w @ design + np.diag([0, *penalty[1:]])
        rows.append(row[0] @ np.linalg.solve(gram, design.T * w))
    return np.array(rows)


def guarded_hat(x, targets, h, *, degree=1, weights=1.0, **options):
    """A global polynomial by least squares, and the ridge fit to what that leaves."""
    root, whole = np.sqrt(weights * np.ones(len(x))), terms(x, degree)
    coefficients = np.linalg.pinv(root[:, None] * whole) * root
    local = ridge_hat(x, targets, h, 0.5, degree=degree, weights=weights, **options)
    return local + (terms(targets, degree) - local @ whole) @ coefficients
