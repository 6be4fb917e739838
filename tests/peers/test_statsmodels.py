"""The same numbers as statsmodels."""

from numpy.testing import assert_allclose
from peers.data import NEW, D
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

import localfit as lf

X = D[["a", "b"]]


def test_lowess():
    for iterations, tolerance in (0, 1e-10), (3, 1e-5):  # It does not round weights near 0 and 1, as R does.
        expected = lowess(D.wild, D.a, frac=0.4, it=iterations, return_sorted=False)
        model = lf.fit(D.a, D.wild, span=0.4, kernel="tricube", robust=iterations > 0 and "loess")
        assert_allclose(model.fitted, expected, atol=tolerance)


def test_kernel_regression():
    for kind, degree in ("ll", 1), ("lc", 0):
        expected = KernelReg(D.y, X, "cc", kind, bw=[2, 0.3]).fit(NEW[list(X)])[0]
        assert_allclose(lf.fit(X, D.y, [2, 0.3], degree=degree).predict(NEW), expected, rtol=1e-10)


def test_its_cross_validated_bandwidth():
    assert_allclose(lf.fit(X, D.y, "cv").bandwidth, KernelReg(D.y, X, "cc", bw="cv_ls").bw, rtol=1e-3)
