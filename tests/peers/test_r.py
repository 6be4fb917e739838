"""The same numbers as R 4.5, with locfit 1.5 and np 0.60. Above each is the call that gave it, on `data`."""

import jax.numpy as jnp
import pytest
from numpy.testing import assert_allclose
from peers.data import NEW, D

import localfit as lf

PAIRS = {
    "loess": (
        # predict(loess(y ~ a, d, span = 0.3, surface = "direct"), new)
        [1.706696142676, 3.017103905012, 0.4474360557305],
        "a",
        "y",
        {"span": 0.3, "kernel": "tricube", "degree": 2},
    ),
    "loess, two columns and weights": (
        # predict(loess(y ~ a + b, d, weights = w, span = 0.5, degree = 1, surface = "direct"), new)
        [1.355583834272, 2.060899364737, 1.627322532485],
        "ab",
        "y",
        {"span": 0.5, "kernel": "tricube", "weights": D.w},
    ),
    "loess, a span above 1": (
        # predict(loess(y ~ a + b, d, span = 2.5, degree = 1, surface = "direct"), new)
        [1.604285544293, 1.866490796594, 2.375835727651],
        "ab",
        "y",
        {"span": 2.5, "kernel": "tricube"},
    ),
    "loess, a span above 1 in one column": (
        # predict(loess(y ~ a, d, span = 2.5, surface = "direct"), new)
        [1.854376804748, 2.647491190993, 0.2818545725982],
        "a",
        "y",
        {"span": 2.5, "kernel": "tricube", "degree": 2},
    ),
    "loess, symmetric": (
        # predict(loess(wild ~ a, d, span = 0.4, family = "symmetric", surface = "direct"), new)
        [2.016254003554, 2.865306787052, 0.4205486619873],
        "a",
        "wild",
        {"span": 0.4, "kernel": "tricube", "degree": 2, "robust": "loess"},
    ),
    "loess, symmetric with weights": (
        # predict(loess(wild ~ a + b, d, weights = w, span = 0.6, degree = 1, family = "symmetric", surface =
        #   "direct"), new)
        [1.533807718718, 2.079675824447, 1.661500796256],
        "ab",
        "wild",
        {"span": 0.6, "kernel": "tricube", "robust": "loess", "weights": D.w},
    ),
    "locfit, a fixed bandwidth": (
        # predict(locfit(y ~ lp(a, h = 2.5 * 0.8, deg = 1), d, kern = "gauss", ev = new$a))
        [1.792804502129, 2.817875384143, 0.4343973058988],
        "a",
        "y",
        {"bandwidth": 0.8},
    ),
    "locfit, nearest neighbours": (
        # predict(locfit(y ~ lp(a, nn = 0.4, deg = 1), d, kern = "gauss", ev = new$a))
        [1.803869447415, 2.741036795258, 0.4253075600552],
        "a",
        "y",
        {"span": 0.4},
    ),
    "locfit, binomial": (
        # predict(locfit(event ~ lp(a, h = 2.5 * 2, deg = 1), d, family = "binomial", kern = "gauss", ev =
        #   new$a))
        [0.5374105382442, 0.5391888159006, 0.09550450761874],
        "a",
        "event",
        {"bandwidth": 2, "family": "binomial"},
    ),
    "locfit, Poisson": (
        # predict(locfit(count ~ lp(a, nn = 0.7, deg = 2), d, family = "poisson", ev = new$a))
        [2.462363541125, 4.855520446193, 1.047077882483],
        "a",
        "count",
        {"span": 0.7, "kernel": "tricube", "degree": 2, "family": "poisson"},
    ),
    "glm, binomial": (
        # sapply(1:3, function(j) predict(glm(event ~ a, quasibinomial, d, weights = w * exp(-((a - new$a[j])
        #   / 2)^2 / 2), epsilon = 1e-14), new[j, ], "response"))
        [0.5331266590628, 0.5619540871216, 0.07780781806557],
        "a",
        "event",
        {"bandwidth": 2, "family": "binomial", "weights": D.w},
    ),
    "glm, Poisson on a basis": (
        # sapply(1:3, function(j) predict(glm(count ~ sin(a / 2), quasipoisson, d, weights = exp(-((a -
        #   new$a[j]) / 2)^2 / 2), epsilon = 1e-14), new[j, ], "response"))
        [2.423431621655, 4.570711628093, 1.152853439693],
        "a",
        "count",
        {"bandwidth": 2, "family": "poisson", "basis": lambda x: jnp.sin(x / 2)},
    ),
    "np, Aitchison-Aitken and Li-Racine": (
        # npreg(npregbw(d[c("a", "g", "o")], d$y, bws = c(1.5, 0.3, 0.4), regtype = "ll", bandwidth.compute =
        #   FALSE), exdat = new[c("a", "g", "o")])$mean
        [1.933791897488, 1.801054244296, 0.2524485718756],
        "ago",
        "y",
        {"bandwidth": [1.5, 0.3, 0.4]},
    ),
    "np, Wang-van Ryzin": (
        # npreg(npregbw(d[c("a", "g", "o")], d$y, bws = c(1.5, 0.3, 0.4), regtype = "lc", bandwidth.compute =
        #   FALSE, okertype = "wangvanryzin"), exdat = new[c("a", "g", "o")])$mean
        [2.139372024578, 1.822212947645, 0.5323395251429],
        "ago",
        "y",
        {
            "bandwidth": [1.5, 0.3, 0.4],
            "degree": 0,
            "kernel": lf.Kernel("gaussian", ordered="wang-van-ryzin"),
        },
    ),
    "np, categories alone": (
        # npreg(npregbw(d[c("g", "o")], d$y, bws = c(0.1, 0), regtype = "lc", bandwidth.compute = FALSE),
        #   exdat = new[c("g", "o")])$mean
        [1.875782227737, 1.114003112953, 1.592118870999],
        "go",
        "y",
        {"bandwidth": [0.1, 0]},
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_the_estimates_agree(name):
    expected, columns, response, options = PAIRS[name]
    # locfit stops its iterations sooner.
    tolerance = 1e-6 if name in ("locfit, binomial", "locfit, Poisson") else 1e-9
    assert_allclose(lf.fit(D[list(columns)], D[response], **options).predict(NEW), expected, rtol=tolerance)
