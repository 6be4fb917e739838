"""The bandwidth searches of many small data sets at once."""

from dataclasses import replace

import jax
from jax.sharding import Mesh

from .._smoother.many import common_sizes, trimmed
from .._smoother.smoother import Smoother
from .._sums.batches import map_members
from .criteria import Problem, Scoring, scoring_problem
from .scales import ColumnScales, scales_of
from .scan import Effort, effort_for
from .search import select, select_for
from .space import Search, Selection


def select_many(jobs: list[tuple[Smoother, Scoring, Search]], mesh: Mesh | None) -> list[Selection]:
    """`select` for each job. Large data sets, and those with a bandwidth per response, go one by one."""
    together = [
        i
        for i, (data, scoring, search) in enumerate(jobs)
        if not data.large and scoring.criterion != "plugin" and (search.shared or len(data.level) == 1)
    ]
    rows = [len(jobs[i][0].data.sources.x) for i in together]
    members = [_member(*jobs[i], size) for i, size in zip(together, common_sizes(rows), strict=True)]
    efforts = [effort_for(count, jobs[i][0].guarded) for i, count in zip(together, rows, strict=True)]
    found = map_members(_select, members, efforts, mesh, "selecting bandwidths")
    done = dict(zip(together, found, strict=True))
    return [done[i] if i in done else select(*job) for i, job in enumerate(jobs)]


def _member(
    smoother: Smoother, scoring: Scoring, search: Search, size: int
) -> tuple[Problem, ColumnScales, Search]:
    scales = scales_of(smoother)
    problem = scoring_problem(smoother, scoring, smoother.layout.arrange(scales.scored))
    rows = {name: getattr(problem, name) for name in ("targets", "y", "weight", "held_out")}
    problem = replace(problem, design=trimmed(problem.design, size), **jax.tree.map(lambda a: a[:size], rows))
    return problem, scales._replace(scored=None), search


def _select(member: tuple[Problem, ColumnScales, Search], effort: Effort) -> Selection:
    problem, scales, search = member
    return select_for([problem], scales, search, effort)
