"""A checked call of `fit`: what has to be found from the data, and the model that follows from it."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ._archive.record import FitOrigin, Found
from ._engine import planning
from ._inputs.bandwidth import PerResponse, checked_window
from ._inputs.categories import OnNumbers
from ._inputs.columns import Columns
from ._inputs.design import prepared
from ._inputs.engine import checked_engine
from ._inputs.kernel import as_kernel
from ._inputs.options import Options, check_combination, checked_family, working_type
from ._inputs.sample import Sample
from ._inputs.search import checked_scoring, checked_search
from ._inputs.tables import by_name
from ._learning.learn import Procedure, check_options, is_learnt, procedure
from ._learning.lesson import Lesson
from ._model.learnt import LearntState, lesson_of
from ._model.likelihood import LikelihoodState
from ._model.local import LocalState, Training
from ._model.model import Model
from ._model.robust import RobustState
from ._model.summary import Settings, guard_notes
from ._selection.criteria import SELECTORS
from ._selection.direct import select_likelihood, select_span
from ._selection.search import select
from ._selection.space import Search, Selection
from ._selection.survey import survey
from ._smoother.guard import RIDGE, TEXTBOOK, Guard
from ._smoother.robust import select_robustly
from ._smoother.span import Span
from ._smoother.tails import tail_knots
from ._warp import Warp
from ._window import Window

_SHAPING_ROWS = 2**16
"""The most that a warp is chosen from, less any isolated ones. Sorting more would take time and change little."""


@dataclass(frozen=True)
class Job:
    sample: Sample
    options: Options
    training: Training
    search: Search | None
    widths: Any  # the bandwidth as numbers, if it was given

    @classmethod
    def of(cls, sample: Sample, options: Options, guard: Guard | None = None) -> "Job":
        """Check and convert the options. A saved model brings its `guard`."""
        columns, (rows, size) = sample.columns, sample.used.x.shape
        named = by_name(options.bandwidth, columns.labels)
        options = options._replace(partial=named is not None and len(named) < size)
        family, learnt = checked_family(options.family, sample.used.y), _is_learnt(options)
        check_combination(options, sample, learnt)
        engine = checked_engine(options.method, options.tolerance, options.devices, size)
        groups = sample.used_labels(options.groups)
        scoring = checked_scoring(options.criterion or "cv", options.folds, groups, rows, SELECTORS)
        if learnt:
            check_options(options.bandwidth, len(sample.responses), options._asdict())
        options = options._replace(bandwidth=copy.deepcopy(options.bandwidth), groups=copy.copy(groups))

        search, widths, window = None, None, None
        if options.span is None and options.criterion is not None:
            search = _search(options, columns)
        elif options.span is None:
            widths = _map_responses(lambda each: columns.widths_in(each, "bandwidth"), options.bandwidth)
            window = checked_window(widths, size, len(sample.responses))

        basis = None if isinstance(options.basis, str) else options.basis
        if columns.categorical.any() and (basis is None or callable(basis)):
            if columns.categorical.all() and basis is not None:
                raise ValueError("basis would have no effect: it sees the numeric columns, and X has none")
            basis = OnNumbers(basis, tuple(np.flatnonzero(~columns.categorical).tolist()))
        orders, dtype = [levels and levels.ordered for levels in columns.levels], working_type(options.dtype)
        guard = guard or _guard(sample, options)
        points, smoother = prepared(
            sample.used, basis, options.degree, options.kernel, dtype, window, engine, orders, family, guard
        )
        scoring = scoring._replace(charged=smoother.guarded and options.automatic and not smoother.large)
        training = Training(smoother, points, sample.used, basis, scoring, groups is None, guard)
        return cls(sample, options, training, search, widths)

    @property
    def plain(self) -> bool:
        """Whether all there is to find is a bandwidth for least squares."""
        return self.options.span is None and not (self.options.robust or self.training.smoother.data.family)

    def find(self) -> Found:
        if _is_learnt(self.options):
            return Found(average=self._procedure(self.lesson))
        if not self.options.robust:
            return Found(self._select(self.training))

        def search(kept: np.ndarray) -> Selection | None:
            return self._select(self.training if kept.all() else self.training.reweighted(kept))

        def weigh(selection: Selection | None) -> np.ndarray:
            return self.training.robustness(self._window(selection), self.options.robust != "loess")

        if self.options.criterion is None:
            return Found(None, weigh(None))
        return Found(*select_robustly(search, weigh, np.ones(len(self.sample.used.x), bool), False))

    def model(self, found: Found) -> Model:
        options, sample, selection = self.options, self.sample, found.selection
        kernel, family = as_kernel(options.kernel), self.training.smoother.data.family
        settings = Settings(options.basis, int(options.degree), kernel, None, options.criterion or "cv", None)
        if self.training.scoring.charged:
            settings = settings._replace(criterion="cv with a charge for flexibility")
        if found.average is not None:
            return self._learnt_model(found, settings)
        window, widths = self._window(selection), self._widths(selection)
        bandwidth = copy.deepcopy(options.bandwidth) if options.span is None else None
        if selection is not None:
            selection = _for_model(selection, sample)
            if options.span is None:
                bandwidth = _map_responses(sample.columns.widths_out, widths)
        settings = settings._replace(
            bandwidth=widths,
            selection=selection,
            span=window.span and window.span.share,
            family=family,
            notes=guard_notes(self.training.smoother, sample.columns),
        )
        # The search of large data scores a sample of its rows.
        whole = selection is not None and options.criterion == "cv" and not self.training.smoother.large
        whole = whole and not self.training.scoring.charged
        score = found.selection.score if found.selection and whole and not options.robust else None
        common = window, isinstance(widths, PerResponse), selection is not None, score
        trials = np.ones(len(sample.used.x)) if sample.trials is None else sample.trials[sample.in_use]
        state = (
            LocalState(self.training, *common)
            if family is None
            else LikelihoodState(self.training, *common, family, trials)
        )
        if found.robustness is not None:
            training, prior = self.training.reweighted(found.robustness), sample.used.weights
            state = RobustState(training, *common, prior, found.robustness, options.robust != "loess")
            settings = settings._replace(
                notes=(
                    *settings.notes,
                    ("robust", f"{(found.robustness == 0).sum():,} rows have no weight"),
                )
            )
        return Model(bandwidth, selection, state, sample, settings, self._origin(found))

    @cached_property
    def lesson(self) -> Lesson:
        return lesson_of(self.training, self.options.folds, self.options.groups)

    @cached_property
    def _procedure(self) -> Procedure:
        return procedure(
            self.options.basis, int(self.options.degree), self.search or np.array(self.widths, float)
        )

    def _learnt_model(self, found: Found, settings: Settings) -> Model:
        assert found.average is not None
        state = LearntState(self.training, self._procedure, found.average)
        widths = state.leader.bandwidth.copy()
        settings = settings._replace(
            basis=state.leader.function, bandwidth=widths, title=state.title, notes=state.notes()
        )
        bandwidth = self.sample.columns.widths_out(widths) if self.search else self.options.bandwidth
        return Model(bandwidth, None, state, self.sample, settings, self._origin(found))

    def _select(self, training: Training) -> Selection | None:
        if self.options.criterion is None:
            return None
        smoother, scoring, rows = training.validation
        if self.search is None:
            return select_span(smoother, scoring, rows, self._span)
        if smoother.data.family and smoother.large and not self.search.matrix and scoring.groups is None:
            return select_likelihood(smoother, scoring, rows, self.search)
        return select(smoother, scoring, self.search)

    def _origin(self, found: Found) -> FitOrigin:
        return FitOrigin(
            self.options, found, self.training.guard, self.training.smoother.dtype, self.training.check_basis
        )

    def _widths(self, selection: Selection | None) -> Any:
        if selection is None or self.search is None:
            return self.widths
        return PerResponse(selection.bandwidth) if selection.steps.ndim else selection.bandwidth

    def _window(self, selection: Selection | None) -> Window:
        if self.options.span is None:
            return checked_window(
                self._widths(selection), self.sample.used.x.shape[1], len(self.sample.responses)
            )
        span = self._span if selection is None else self._span.with_share(float(selection.bandwidth))
        return span.window(self.training.smoother.data.kernel, self.training.smoother.dtype)

    @cached_property
    def _span(self) -> Span:
        return Span(self.sample.used.x, 1.0 if self.options.criterion else float(self.options.span))


def _guard(sample: Sample, options: Options) -> Guard:
    if not options.guarded or _is_learnt(options):
        return TEXTBOOK
    # A span's windows follow the density already.
    evened = ~sample.columns.categorical & (options.span is None)
    x = planning.sample(sample.used.x, _SHAPING_ROWS)
    warp = Warp.evening(x[survey(x, np.ones(len(x))).scored], evened)
    return Guard(warp, RIDGE, centred=True, knots=tail_knots(sample.used.x, warp))


def _is_learnt(options: Options) -> bool:
    return is_learnt(options.basis, options.span is None and options.criterion is not None)


def _search(options: Options, columns: Columns) -> Search:
    """A bandwidth that is given for some columns becomes both bounds for them."""
    steering = options.matrix, options.shared, options.optimizer, options.max_steps
    search = checked_search(len(columns.labels), columns.bounds_in(options.bounds), *steering)
    if not options.partial:
        return search
    checked_window(columns.widths_in(options.bandwidth, "bandwidth", 1.0), len(columns.labels), 1)
    given = np.array(columns.widths_in(options.bandwidth, "bandwidth", np.nan), float)
    return replace(search, bounds=np.where(np.isnan(given), search.bounds, given))


def _map_responses(function: Callable[[Any], Any], bandwidth: Any) -> Any:
    if isinstance(bandwidth, PerResponse) and np.iterable(bandwidth.value):
        return PerResponse(np.array([function(each) for each in bandwidth.value]))
    return function(bandwidth)


def _for_model(selection: Selection, sample: Sample) -> Selection:
    """Shape the score like y, state categories' smoothing as λ, and cut the repeats off the path."""
    steps = (slice(None),) * selection.steps.ndim + (slice(selection.steps.max() + 1),)
    bandwidth, path = map(sample.columns.with_smoothing, (selection.bandwidth, selection.path[steps]))
    return selection._replace(
        bandwidth=PerResponse(bandwidth) if selection.steps.ndim else bandwidth[()],
        score=selection.score.reshape(sample.data.response_shape)[()],
        path=path,
        path_scores=selection.path_scores[steps],
    )
