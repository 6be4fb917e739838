"""The scikit-learn wrapper."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from peers.data import NEW, D
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import localfit as lf
from localfit.sklearn import LocalRegression


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::localfit.WindowWarning")
@parametrize_with_checks([LocalRegression()])
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_a_frame_with_categories_passes_through():
    X = D[["a", "g", "o"]]
    estimator = LocalRegression([1.5, 0.3, 0.4]).fit(X, D.y, sample_weight=D.w)
    assert_allclose(
        estimator.predict(NEW[list(X)]), lf.fit(X, D.y, [1.5, 0.3, 0.4], weights=D.w).predict(NEW)
    )
    assert list(estimator.feature_names_in_) == list(X)


def test_a_grid_search_over_a_pipeline_in_worker_processes():
    X, grid = D[["a", "b"]].to_numpy(), {"localregression__bandwidth": [0.5, 50.0]}
    search = GridSearchCV(make_pipeline(StandardScaler(), LocalRegression()), grid, cv=2, n_jobs=2).fit(
        X, D.y
    )
    assert search.best_params_ == {"localregression__bandwidth": 0.5}
    assert_allclose(search.predict(X), lf.fit(X, D.y, 0.5 * np.std(X, axis=0)).fitted, atol=1e-9)
