"""The search for each column's role: add the strongest block that passes its test, drop the weakest that fails."""

import math
from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from .._progress import progress
from .directions import ORDERS, Block, Directions
from .screening import columns_of, screened, size
from .working import Blocks, SearchData, Solved, Working

IRRELEVANT, LINEAR, NONLINEAR = range(3)

_LARGE, _MOST_TERMS = 300, 600
_LONGEST_SPLIT = 6
_REFINING = math.log(100)
"""−log p for a change that only helps the working model to follow what is known to be there."""


class Evidence(NamedTuple):
    """−log p for each column, shape (d, 2): that it matters, and that it does so nonlinearly."""

    found: np.ndarray
    needed: np.ndarray


def roles_in(blocks: Blocks) -> dict[int, int]:
    """The role of each column that has one."""
    roles: dict[int, int] = {}
    for j, order in (factor for block in blocks for factor in block):
        roles[j] = max(roles.get(j, IRRELEVANT), LINEAR if order == 1 else NONLINEAR)
    return roles


def standardised(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column with mean 0 and variance 1, or 0 throughout if it is constant; its mean; and its scale."""
    width = np.ptp(values, axis=0)
    centre = np.where(width > 0, values.mean(0), values[0])
    unit = (values - centre) / np.where(width > 0, width, 1)
    scale = np.where(width > 0, unit.std(0), 1)
    return unit / scale, centre, scale * np.where(width > 0, width, 1)


class RoleSearch:
    """The search on standardised columns. `solved` is the model that it ends with."""

    def __init__(self, z: np.ndarray, y: np.ndarray, weights: np.ndarray) -> None:
        """`y` is standardised too."""
        root = np.sqrt(weights / weights.mean())
        self.problem, self.columns = SearchData(Directions(z), y * root, root), z.shape[1]
        # The chance of a false role falls with n, so that the choice is consistent.
        self.strictness = -math.log(min(0.05, 5 / len(z)))
        with progress("sorting the columns", "steps") as self._advance:
            self._run()
            self._tame()

    def _tame(self) -> None:
        """A few gross outliers can hide every effect. If they hold most of the residuals, search without their pull."""
        y = self.problem.y
        for _ in range(2):
            residuals = y - self.problem.y + self.solved.working.residuals
            residuals = residuals - np.median(residuals)
            low, high = np.quantile(residuals, [0.05, 0.95])
            excess = residuals - np.clip(residuals, 3 * low - 1e-9, 3 * high + 1e-9)
            if excess @ excess <= 0.5 * (residuals @ residuals):
                return
            self.problem = self.problem._replace(y=y - excess)
            self._run()

    def _run(self) -> None:
        self.solved = Solved(self.problem, frozenset())
        self._seen, self._split = {self.solved.working.blocks}, set[Blocks]()
        while True:
            model = before = self.solved.working
            while larger := self._grown(model, False) or self._grown(model, True):
                model = larger
            if model is not self.solved.working:
                self.solved = Solved(self.problem, model.blocks)
            self._prune()
            after = self.solved.working
            # Where much fine structure is real, large blocks could replace each other for long, to no effect.
            stalled = model.span.shape[1] > _LARGE and roles_in(after.blocks) == roles_in(before.blocks)
            stalled &= after.variance > 0.99 * before.variance
            if (stalled or after.blocks == model.blocks) and not self._simplify():
                return

    def _prune(self) -> None:
        while (smaller := self._pruned()) is not None:
            self._seen.add(smaller)
            self.solved = Solved(self.problem, smaller)

    def _simplify(self) -> bool:
        """Among correlated columns a large block can imitate a plain product of some of its own. Let those compete."""
        before, blocks = self.solved, self.solved.working.blocks
        large = [columns_of(block) for block in blocks if size(block) > 1 and len(block) <= _LONGEST_SPLIT]
        parts = {
            part for columns in large for k in range(1, len(columns)) for part in combinations(columns, k)
        }
        parts -= set(map(columns_of, blocks))
        if parts and len(parts) < before.working.freedom / 2 and blocks not in self._split:
            self._split.add(blocks)
            self.solved = Solved(self.problem, blocks | {tuple((j, 1) for j in part) for part in parts})
            self._prune()
            after = self.solved.working
            simpler = sum(roles_in(after.blocks).values()) < sum(roles_in(blocks).values())
            if simpler and after.variance < 1.1 * before.working.variance:
                self._seen = {after.blocks}
                return True
        self.solved = before
        return False

    def _grown(self, model: Working, thorough: bool) -> Working | None:
        self._advance(1)
        room = min(_MOST_TERMS, len(model.span) // 3 + 1) - model.span.shape[1]
        roles, trials = roles_in(model.blocks), []
        for block, rough in screened(model, thorough).items():
            needed = self._needed(model.blocks, roles, block)
            if rough > needed / 4 and _replaced(model.blocks, block) not in self._seen:
                trials.append((rough - needed, needed, block))
        best, margin = None, -np.inf
        for _, needed, block in sorted(trials, reverse=True)[: 24 if thorough else 6]:
            if (added := model.beyond(block)).shape[1] <= room:
                test = model.test_adding(added)
                if test.robust > needed and test.plain - needed > margin:
                    best, margin = (_replaced(model.blocks, block), added), test.plain - needed
        if best is None:
            return None
        self._seen.add(best[0])
        return model.extended(*best)

    def _pruned(self) -> Blocks | None:
        self._advance(1)
        bounds = [
            (self.solved.least_evidence(smaller) - needed, needed, smaller)
            for smaller, needed in self._cuts()
        ]
        best, least = None, 0.0
        for bound, needed, smaller in sorted(bounds, key=lambda cut: cut[0]):
            if bound < least and (margin := self.solved.test_keeping(smaller).robust - needed) < least:
                best, least = smaller, margin
        return best

    def _cuts(self) -> Iterator[tuple[Blocks, float]]:
        """Each smaller model, with the −log p that it takes to turn it down."""
        blocks = self.solved.working.blocks
        for block in sorted(blocks):
            lower = [
                (*block[:i], (j, order), *block[i + 1 :])
                for i, (j, present) in enumerate(block)
                for order in sorted({1, present // 2} - {0, present})
            ]
            for smaller in blocks - {block}, *(_replaced(blocks, each) for each in lower):
                yield smaller, self._needed(smaller, roles_in(smaller), block)
        for j, role in sorted(roles_in(blocks).items()):
            for lost in range(LINEAR, role + 1):
                yield _demoted(blocks, j, lost), self._needed_alone(lost)

    def _needed(self, blocks: Blocks, roles: dict[int, int], block: Block) -> float:
        """−log p for a block to join: the level, shared out among all the blocks of its kind."""
        new = sum(j not in roles for j, _ in block)
        bent = any(order > 1 and roles.get(j) != NONLINEAR for j, order in block)
        if not new and not bent:
            varies = any(columns_of(old) == columns_of(block) and size(old) > 1 for old in blocks)
            if len(block) == 1 or varies or all(roles[j] == NONLINEAR for j, _ in block):
                return _REFINING
        if len(block) == 1 and new:
            return self._needed_alone(NONLINEAR if bent else LINEAR)
        kinds = math.comb(self.columns, new) * math.comb(len(roles), len(block) - new)
        return self.strictness + math.log(3 * kinds * (len(ORDERS) - 1 if size(block) > 1 else 1))

    def _needed_alone(self, role: int) -> float:
        return self.strictness + math.log(self.columns * (1 if role == LINEAR else 2 * (len(ORDERS) - 1)))

    def evidence(self) -> Evidence:
        """For a role that a column has, the test of keeping it; for any other, the best test of adding it."""
        model, roles = self.solved.working, roles_in(self.solved.working.blocks)
        found = np.zeros((self.columns, 2))
        rough = self.problem.directions.alone(model.residuals * self.problem.root) ** 2 / model.variance
        orders = np.array(ORDERS[1:])
        gains = (rough[:, 1:].cumsum(1)[:, orders - 2] / len(model.span) - orders + 1) / np.sqrt(orders - 1)
        for j in range(self.columns):
            linear = model.beyond(((j, 1),))
            for role in LINEAR, NONLINEAR:
                if roles.get(j, IRRELEVANT) >= role:
                    test = self.solved.test_keeping(_demoted(model.blocks, j, role))
                elif role == LINEAR:
                    test = model.test_adding(linear)
                else:
                    straight = model.extended(model.blocks, linear) if linear.size else model
                    test = straight.test_adding(straight.beyond(((j, int(orders[gains[j].argmax()])),)))
                found[j, role - 1] = test.robust
        needed = [self._needed_alone(LINEAR), self._needed_alone(NONLINEAR)]
        return Evidence(found, np.broadcast_to(needed, found.shape))


def _replaced(blocks: Blocks, block: Block) -> Blocks:
    return frozenset({old for old in blocks if columns_of(old) != columns_of(block)} | {block})


def _demoted(blocks: Blocks, column: int, role: int) -> Blocks:
    """The model in which a column no longer has this role."""
    if role == LINEAR:
        return frozenset(block for block in blocks if column not in columns_of(block))
    return frozenset(tuple((j, 1 if j == column else order) for j, order in block) for block in blocks)
