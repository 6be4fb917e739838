"""The distribution of ε that the bootstrap draws from: the residuals, with their tails carried further."""

import numpy as np
import scipy

_LEVELS = (np.arange(8192) + 0.5) / 8192
_FREEDOMS = np.array([2.5, 3, 3.5, 4, 5, 6, 8, 11, 16, 30, 200])


def error_table(errors: np.ndarray, purity: float) -> np.ndarray:
    """Equally likely values of ε, symmetric and with variance 1.

    A band fails through errors rarer than any in the sample, so the top 2% of the sizes are raised to those
    of a fitted t distribution. A residual is also a mixture of errors, and keeps only the share `purity` of
    their excess kurtosis; the t's degrees of freedom are lowered to make up for that.
    """
    sizes = np.sort(abs(errors))[(_LEVELS * len(errors)).astype(int)]
    if not sizes.any():
        return np.array([-1.0, 1.0])
    freedom, scale = _fit_student(sizes if len(errors) > len(sizes) else errors)
    heavier, top = 2 + (freedom - 2) * purity, _LEVELS > 0.98
    scale *= scipy.special.stdtrit(freedom, 0.975) / scipy.special.stdtrit(heavier, 0.975)
    sizes[top] = np.maximum(sizes[top], scale * scipy.special.stdtrit(heavier, (1 + _LEVELS[top]) / 2))
    return np.concatenate([-sizes, sizes]) / np.sqrt(np.mean(sizes**2))


def _fit_student(errors: np.ndarray) -> tuple[float, float]:
    """The most likely degrees of freedom, and the scale that EM finds for them."""
    freedom, squares = _FREEDOMS[:, None], errors[None] ** 2
    square = np.full_like(freedom, squares.mean())
    for _ in range(12):
        square = ((freedom + 1) * squares / (freedom + squares / square)).mean(1, keepdims=True)
    constant = (
        scipy.special.gammaln((freedom + 1) / 2)
        - scipy.special.gammaln(freedom / 2)
        - np.log(freedom * square) / 2
    )
    best = (constant - (freedom + 1) / 2 * np.log1p(squares / (square * freedom))).mean(1).argmax()
    return _FREEDOMS[best], np.sqrt(square[best, 0])
