"""The models of many data sets."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
from jax.sharding import Mesh

from .._inputs.terms import target_points
from .._smoother.many import evaluate_many
from .._smoother.widening import doubtful
from .._sums.devices import computing_on
from .local import LocalState
from .model import Model


class BatchWarning(UserWarning):
    """Some data sets of a batch could not be fitted."""


@dataclass(frozen=True)
class Failure:
    """Stands in a batch for a data set that could not be fitted. It is false, and its results raise."""

    index: int
    reason: str

    def __bool__(self) -> bool:
        return False

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise ValueError(f"data set {self.index} was not fitted: {self.reason}")


class Batch(Sequence[Any]):
    """A `Model` for each data set of `fit_many`, or a false stand-in where the data set was refused.

    Results that are gathered here hold NaN for those.
    """

    def __init__(self, members: list[Model | Failure], mesh: Mesh | None) -> None:
        self._members, self._mesh = members, mesh
        self._models = {i: member for i, member in enumerate(members) if isinstance(member, Model)}

    def __len__(self) -> int:
        return len(self._members)

    def __getitem__(self, index: Any) -> Any:
        return self._members[index]

    def __repr__(self) -> str:
        return f"A batch of {len(self):,} local regressions" + f", {len(self.errors):,} failed" * bool(
            self.errors
        )

    @property
    def errors(self) -> dict[int, str]:
        """Why each failed data set was refused, by its position."""
        return {member.index: member.reason for member in self._members if isinstance(member, Failure)}

    @property
    def bandwidth(self) -> Any:
        """Each model's bandwidth, stacked."""
        return self._gathered({i: np.asarray(model.bandwidth) for i, model in self._models.items()})

    @property
    def cv_error(self) -> Any:
        """Each model's cross-validated RSE, stacked."""
        return self._gathered({i: model.cv_error for i, model in self._models.items()})

    @cached_property
    def fitted(self) -> list[np.ndarray | None]:
        """Each model's fitted values; None for a failed data set."""
        done = self._estimates(
            {i: (m._sample.data.x, m._sample.data.x.shape[:1]) for i, m in self._models.items()}
        )
        done |= {i: model.fitted for i, model in self._models.items() if i not in done}
        return [done.get(i) for i in range(len(self))]

    def predict(self, targets: Any) -> Any:
        """Every model's estimates at the same targets: shape (data sets, m), or (data sets, m, k)."""
        done = self._estimates(
            {i: model._sample.columns.targets(targets) for i, model in self._models.items()}
        )
        return self._gathered(
            {i: done[i] if i in done else m.predict(targets) for i, m in self._models.items()}
        )

    def _estimates(self, targets: dict[int, tuple[np.ndarray, tuple[int, ...]]]) -> dict[int, np.ndarray]:
        """Those that can be made together. The rest, such as windows to widen, are left to their models."""
        jobs = {}
        with computing_on(next(iter(self._models.values()))._device):
            for i, (x, _) in targets.items():
                state = self._models[i]._state
                if (
                    type(state) is LocalState
                    and state.window.span is None
                    and state.training.smoother.knots is None
                    and not (state.per_response or state.training.smoother.large)
                    and len(x)
                    and np.isfinite(x).all()
                ):
                    state.training.check_basis()
                    jobs[i] = (
                        state.training.smoother,
                        target_points(state.training.basis, x, x[:1]),
                        state.window,
                    )
            fits = zip(jobs, evaluate_many(list(jobs.values()), self._mesh), strict=True)
        return {
            i: self._models[i]._shaped(fit.estimate, targets[i][1])
            for i, fit in fits
            if not (fit.status.any() or doubtful(jobs[i][0], fit).any())
        }

    def _gathered(self, results: dict[int, np.ndarray]) -> Any:
        """An array, or a list if the data sets differ in their numbers of columns or responses."""
        if self.errors:
            first = np.asarray(next(iter(results.values())))
            kind = first.dtype if first.dtype.kind in "fm" else float
            results = dict.fromkeys(self.errors, np.full(first.shape, None, object).astype(kind)) | results
        every = [results[i] for i in range(len(self))]
        return np.stack(every) if len({np.shape(each) for each in every}) == 1 else every
