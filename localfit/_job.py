"""A checked call of `fit`: what has to be found from the data, and the model that follows from it."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ._arrays import stack
from ._estimator.span import Span
from ._inputs.arrays import Data
from ._inputs.bandwidth import PerResponse, checked_span, checked_window
from ._inputs.categories import OnNumbers
from ._inputs.columns import Columns
from ._inputs.design import prepared
from ._inputs.engine import checked_engine
from ._inputs.kernel import as_kernel
from ._inputs.options import Options, check_combination, checked_family, working_type
from ._inputs.sample import Sample
from ._inputs.search import checked_scoring, checked_search
from ._inputs.tables import by_name
from ._learning.folds import FoldedData
from ._learning.learn import Procedure, check_options, is_learnt, procedure
from ._model.learnt import LearntState, folded_data
from ._model.likelihood import LikelihoodState
from ._model.local import LocalState, Training
from ._model.model import Model
from ._model.robust import RobustState
from ._model.separate import SeparateState
from ._model.summary import Settings, guard_notes, listed
from ._saving.record import FitOrigin, Found
from ._selection.criteria import SELECTORS
from ._selection.direct import select_directly, select_span
from ._selection.plugin import select_plugin_likelihood
from ._selection.scales import column_scales
from ._selection.search import select, select_shared
from ._selection.space import Search, Selection
from ._smoother.guard import RIDGE, TEXTBOOK, Guard
from ._smoother.robust import select_robustly
from ._smoother.tails import tail_knots
from ._sums import planning
from ._warp import Warp
from ._window import Window

_SHAPING_ROWS = 2**16
"""The most that a warp is chosen from, less any isolated ones. Sorting more would take time and change little."""


@dataclass(frozen=True)
class Job:
    sample: Sample
    options: Options
    trainings: tuple[Training, ...]  # of all the responses, or of each if it has weights or a span of its own
    search: Search | None
    widths: Any  # the bandwidth as numbers, if it was given; or the setting of a span

    @classmethod
    def of(cls, sample: Sample, options: Options, guard: Guard | None = None) -> "Job":
        """Check and convert the options. A saved model brings its `guard`."""
        columns, (rows, size) = sample.columns, sample.used.x.shape
        search, widths, responses = None, None, len(sample.responses)
        if options.span is None:
            named = by_name(options.bandwidth, columns.labels)
            options = options._replace(partial=named is not None and len(named) < size)
        else:
            widths = checked_span(options.span, options.bandwidth, columns, responses)
            options = options._replace(partial=bool(np.isnan(widths).any()))
        family, learnt = checked_family(options.family, sample.used.y), _is_learnt(options)
        check_combination(options, sample, learnt)
        engine = checked_engine(options.method, options.tolerance, options.devices, size)
        groups = sample.used_labels(options.groups)
        scoring = checked_scoring(options.criterion or "cv", options.folds, groups, rows, SELECTORS)
        if learnt:
            check_options(options.bandwidth, len(sample.responses), options._asdict())
        bandwidth, span = copy.deepcopy((options.bandwidth, options.span))
        options = options._replace(bandwidth=bandwidth, span=span, groups=copy.copy(groups))

        if options.span is None and options.criterion is not None:
            search = _search(options, columns)
        elif options.span is None:
            widths = _map_responses(lambda each: columns.widths_in(each, "bandwidth"), options.bandwidth)
            _checked_window(widths, sample)

        basis = None if isinstance(options.basis, str) else options.basis
        if columns.categorical.any() and (basis is None or callable(basis)):
            if columns.categorical.all() and basis is not None:
                raise ValueError("basis would have no effect: it sees the numeric columns, and X has none")
            basis = OnNumbers(basis, tuple(np.flatnonzero(~columns.categorical).tolist()))
        orders, dtype = [levels and levels.ordered for levels in columns.levels], working_type(options.dtype)
        guard = guard or _guard(sample, options)

        def training(data: Data, widths: Any) -> Training:
            window = None if widths is None or options.span is not None else _checked_window(widths, sample)
            points, smoother = prepared(
                data, basis, options.degree, options.kernel, dtype, window, engine, orders, family, guard
            )
            charged = smoother.guarded and options.automatic and not smoother.large
            return Training(
                smoother, points, data, basis, scoring._replace(charged=charged), groups is None, guard
            )

        own_spans = isinstance(widths, PerResponse) or (options.criterion and not options.shared)
        if options.robust or family or (options.span is not None and own_spans):
            each = [sample.used._replace(y=y[:, None].copy()) for y in sample.used.y.T]
            trainings = tuple(training(data, _of_response(widths, j)) for j, data in enumerate(each))
        else:
            trainings = (training(sample.used, widths),)
        return cls(sample, options, trainings, search, widths)

    @property
    def training(self) -> Training:
        """The first, which has the rows and the settings of them all."""
        return self.trainings[0]

    @property
    def plain(self) -> bool:
        """Whether all there is to find is a bandwidth for least squares."""
        return self.options.span is None and not (self.options.robust or self.training.smoother.data.family)

    def find(self) -> Found:
        if _is_learnt(self.options):
            return Found(average=self._procedure(self.folded))
        if self.options.shared or len(self.trainings) == 1:
            return self._find(self.trainings, _of_response(self.widths, 0))
        each = [
            self._find([training], _of_response(self.widths, j)) for j, training in enumerate(self.trainings)
        ]
        selection, robustness, _ = stack(each)
        return Found(
            selection and selection._replace(score=selection.score[:, 0]),
            None if robustness is None else robustness[..., 0].T,
        )

    def _find(self, trainings: Sequence[Training], given: Any) -> Found:
        """For responses that share a window."""
        if not self.options.robust:
            return Found(self._select(trainings, given))

        def search(kept: np.ndarray) -> Selection | None:
            pairs = zip(trainings, kept.T, strict=True)
            return self._select(
                [each if rows.all() else each.reweighted(rows) for each, rows in pairs], given
            )

        def weigh(selection: Selection | None) -> np.ndarray:
            window = self._window(given if selection is None else selection.bandwidth)
            return np.column_stack(
                [each.robustness(window, self.options.robust != "loess") for each in trainings]
            )

        if self.options.criterion is None:
            return Found(None, weigh(None))
        return Found(
            *select_robustly(search, weigh, np.ones((len(self.sample.used.x), len(trainings)), bool), False)
        )

    def model(self, found: Found) -> Model:
        options, sample, selection = self.options, self.sample, found.selection
        kernel, family = as_kernel(options.kernel), self.training.smoother.data.family
        settings = Settings(options.basis, int(options.degree), kernel, None, options.criterion or "cv", None)
        if self.training.scoring.charged:
            settings = settings._replace(criterion="cv with a charge for flexibility")
        if found.average is not None:
            return self._learnt_model(found, settings)
        widths, bandwidth, span = self.widths, copy.deepcopy(options.bandwidth), None
        if selection is not None:
            widths = PerResponse(selection.bandwidth) if selection.steps.ndim else selection.bandwidth
            selection = _for_model(selection, sample)
        if options.span is not None:
            span, bandwidth = _map_responses(self._span.share_in, widths), _smoothing(widths, sample.columns)
        elif selection is not None:
            bandwidth = _map_responses(sample.columns.widths_out, widths)
        notes = guard_notes(self.training.smoother, sample.columns)
        if found.robustness is not None:
            counts = [f"{count:,}" for count in np.ravel((found.robustness == 0).sum(0))]
            notes = (*notes, ("robust", f"{listed(counts)} rows have no weight"))
        settings = settings._replace(
            bandwidth=widths, selection=selection, span=span, family=family, notes=notes
        )
        states = tuple(self._state(found, widths, j) for j in range(len(self.trainings)))
        state = states[0] if len(states) == 1 else SeparateState(states)
        return Model(bandwidth, selection, state, sample, settings, self._origin(found))

    def _state(self, found: Found, widths: Any, j: int) -> LocalState:
        """That of one of the `trainings`."""
        options, sample, training, score = self.options, self.sample, self.trainings[j], None
        if training.data.y.shape[1] == 1:
            widths = _of_response(widths, j)
        # The search of large data scores a sample of its rows.
        whole = options.criterion == "cv" and not (training.smoother.large or training.scoring.charged)
        if found.selection and whole and not options.robust:
            score = found.selection.score.reshape(len(self.trainings), -1)[j]
        if found.robustness is not None:
            training = training.reweighted(found.robustness.reshape(len(sample.used.x), -1)[:, j])
        common = training, self._window(widths), isinstance(widths, PerResponse), bool(found.selection), score
        if (family := training.smoother.data.family) is not None:
            trials = np.ones(len(sample.used.x)) if sample.trials is None else sample.trials[sample.in_use]
            return LikelihoodState(*common, family, trials)
        return RobustState(*common, options.robust != "loess") if options.robust else LocalState(*common)

    @cached_property
    def folded(self) -> FoldedData:
        return folded_data(self.training, self.options.folds, self.options.groups)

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

    def _select(self, trainings: Sequence[Training], given: Any) -> Selection | None:
        if self.options.criterion is None:
            return None
        responses = [training.validation for training in trainings]
        if self.search is None:
            return select_span(responses, self._span, given)
        if len(responses) > 1:
            if any(each.smoother.large for each in responses):
                return select_directly(responses, self.search)
            return select_shared([each[:2] for each in responses], self.search)
        smoother, scoring, _ = responses[0]
        if smoother.data.family and scoring.criterion == "plugin":
            return select_plugin_likelihood(responses[0], self.search, self.training.guard)
        if smoother.data.family and smoother.large and not self.search.matrix and scoring.groups is None:
            return select_directly(responses, self.search)
        return select(smoother, scoring, self.search)

    def _origin(self, found: Found) -> FitOrigin:
        return FitOrigin(
            self.options, found, self.training.guard, self.training.smoother.dtype, self.training.check_basis
        )

    def _window(self, widths: Any) -> Window:
        if self.options.span is None:
            return _checked_window(widths, self.sample)
        return self._span.at(widths).window(self.training.smoother.data.kernel, self.training.smoother.dtype)

    @cached_property
    def _span(self) -> Span:
        return Span(self.sample.used.x, self.sample.columns.categorical)


def _checked_window(widths: Any, sample: Sample) -> Window:
    return checked_window(
        widths, sample.used.x.shape[1], len(sample.responses), None, sample.columns.categorical
    )


def _of_response(widths: Any, j: int) -> Any:
    return widths[j] if isinstance(widths, PerResponse) else widths


def _smoothing(setting: Any, columns: Columns) -> Any:
    """The λ of each column of categories in a span's setting, by name; None if there are none."""

    def by_label(widths: np.ndarray) -> dict[str, float]:
        values = columns.with_smoothing(widths)
        return {columns.labels[j]: float(values[j]) for j in np.flatnonzero(columns.categorical)}

    return _map_responses(by_label, setting) if columns.categorical.any() else None


def _guard(sample: Sample, options: Options) -> Guard:
    if not options.guarded or _is_learnt(options):
        return TEXTBOOK
    # A span's windows follow the density already.
    evened = ~sample.columns.categorical & (options.span is None)
    x = planning.sample(sample.used.x, _SHAPING_ROWS)
    warp = Warp.evening(x[column_scales(x, np.ones(len(x))).scored], evened)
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
