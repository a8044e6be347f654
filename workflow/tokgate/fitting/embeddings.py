"""Working out new input and output embeddings. docs/methods.md describes the steps."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tokgate.fitting.states import OLD, Head, States, losses
from tokgate.runtime.progress import Progress

Spellings = Sequence[Sequence[int]]  # the old ids of each new piece's text; there may be none

CALIBRATIONS = 8
LARGEST_SHIFT = 5.0  # of a logit in one calibration, since `bias_direction` is only roughly a bias
STEPS = 20
HISTORY = 8  # the steps that L-BFGS remembers, each as large as several tables of new embeddings
SHARED_STEP = 3.0  # speeds up the move that all pieces share, and does not change the optimum
PENALTY = 350.0  # on the square of each prefix group's move, in whitened coordinates


def weighted_inputs(table: Tensor, spellings: Spellings) -> Tensor:
    """Return input embeddings in which each of a piece's old tokens counts twice the one before.

    A mean lies nearer the centre than the tokens do, so it is moved out to their usual distance.
    """
    centre = _mean(table)
    found = centre.repeat(len(spellings), 1)
    for number, spelling in enumerate(spellings):
        if spelling:
            tokens = table[[*spelling]].float() - centre
            mixed = 0.5 ** torch.arange(len(tokens) - 1, -1, -1, device=table.device) @ tokens
            found[number] += mixed * tokens.norm(dim=1).mean() / mixed.norm().clamp(min=1e-12)
    return found


class OutputStart(NamedTuple):
    """The output embeddings that a fit starts from, and the ways in which it can move them."""

    embeddings: Tensor
    directions: Tensor  # from the centre to each piece's first, mean and last old token
    groups: Tensor  # the numbers of each piece's prefix groups, one piece after another
    group_counts: Tensor  # how many of those belong to each piece


def output_start(table: Tensor, spellings: Spellings) -> OutputStart:
    """Start each piece halfway between its first old token and the mean of them all."""
    centre = _mean(table)
    directions = centre.new_zeros(3, len(spellings), len(centre))
    for number, spelling in enumerate(spellings):
        if spelling:
            tokens = table[[*spelling]].float() - centre
            directions[:, number] = torch.stack([tokens[0], tokens.mean(0), tokens[-1]])
    groups = prefix_groups(spellings)
    return OutputStart(
        centre + (directions[0] + directions[1]) / 2,
        directions,
        torch.tensor([*chain.from_iterable(groups)], device=table.device),
        torch.tensor([*map(len, groups)], device=table.device),
    )


def prefix_groups(spellings: Spellings) -> list[list[int]]:
    """Return the numbers of each piece's groups, which are the sets of pieces that start alike.

    Such pieces fit the same contexts, so a rare one can learn from the others. Each piece is also
    a group by itself.
    """
    by_prefix: dict[tuple[int, ...], list[int]] = defaultdict(list)
    for piece, spelling in enumerate(spellings):
        for length in range(1, len(spelling) + 1):
            by_prefix[*spelling[:length]].append(piece)
    alone = ((piece,) for piece in range(len(spellings)))
    groups: list[list[int]] = [[] for _ in spellings]
    for number, members in enumerate(dict.fromkeys(chain(alone, map(tuple, by_prefix.values())))):
        for piece in members:
            groups[piece].append(number)
    return groups


def _mean(table: Tensor) -> Tensor:
    return torch.stack([block.float().sum(0) for block in table.split(4096)]).sum(0) / len(table)


@dataclass
class OutputFit:
    """The final states of the text to fit on, with each position's weight in the loss."""

    head: Head
    states: States
    weights: Tensor

    @cached_property
    def _moments(self) -> Tensor:
        hidden = self.states.hidden
        sums = [(hidden[rows].T @ hidden[rows]).double() for rows in self.states.chunks()]
        return torch.stack(sums).sum(0) / len(hidden)

    @cached_property
    def bias_direction(self) -> Tensor:
        """A vector that adds about 1 to a logit at any position, and so acts as a bias."""
        moments = self._moments
        ridge = 0.001 * moments.diag().median() * torch.eye(len(moments), device=moments.device)
        mean = self.states.hidden.mean(0).double()
        return torch.linalg.solve(moments + ridge, mean).float() / self.head.scale

    @cached_property
    def _counts(self) -> Tensor:
        targets = self.states.targets
        return torch.bincount(targets[targets != OLD], minlength=len(self.head.bias)).float()

    def calibrated(self, embeddings: Tensor, progress: Progress) -> Tensor:
        """Shift each piece's logit until it is predicted about as often as it occurs."""
        old_count = (self.states.targets == OLD).sum() + 0.5
        for _ in range(CALIBRATIONS):
            new, old = torch.zeros_like(self._counts), torch.zeros_like(old_count)
            for part in map(self.states.chosen, self.states.chunks()):
                logits = self.head.logits(part.hidden, embeddings)
                totals = torch.logaddexp(part.old_total, logits.logsumexp(1))
                new += logits.sub_(totals[:, None]).exp_().sum(0)
                old += (part.old_total - totals).exp().sum()
            shifts = ((self._counts + 0.5) / new.clamp(min=1e-9)).log()
            shifts -= (old_count / old.clamp(min=1e-9)).log()
            shifts.clamp_(-LARGEST_SHIFT, LARGEST_SHIFT)
            embeddings = embeddings + shifts[:, None] * self.bias_direction
            progress.advance(1)
        return embeddings

    def fitted(self, start: OutputStart, penalty: float, progress: Progress) -> Tensor:
        """Minimise the cross-entropy, which is convex in the output embeddings.

        A piece moves by a vector for each of its prefix groups, by one that all pieces share, and
        by shared multiples of its directions. The `penalty` is on the groups' vectors. The
        variables are scaled so that the loss is about as curved in each.
        """
        values, vectors = torch.linalg.eigh(self._moments)
        whitening = (vectors * (values + 0.01 * values.median()).rsqrt() @ vectors.T).float()
        whitening /= self.head.scale
        groups, sizes = start.groups, start.group_counts
        counts = torch.bincount(groups.cpu(), self._counts.repeat_interleave(sizes).cpu())
        group_scale = (counts.to(groups.device)[:, None] + 2 * penalty).rsqrt()
        shared_scale = self.weights.sum().rsqrt()
        variances = (start.directions @ self._moments.float() * start.directions).sum(2).mean(1)
        spreads = variances.sqrt().clamp(min=1e-9) * abs(self.head.scale)
        directions = start.directions * (shared_scale / spreads)[:, None, None]
        shapes = (len(counts), len(whitening)), (len(whitening),), (len(directions),)
        variables = [whitening.new_zeros(shape, requires_grad=True) for shape in shapes]
        by_group, shared, multiples = variables
        offsets = sizes.cumsum(0) - sizes

        def embeddings() -> Tensor:
            moves = embedding_bag(groups, by_group * group_scale, offsets, mode="sum")
            moves = (moves + SHARED_STEP * shared * shared_scale) @ whitening
            return start.embeddings + moves + torch.tensordot(multiples, directions, 1)

        def loss() -> Tensor:
            optimizer.zero_grad()
            current, extra = embeddings(), penalty * (by_group * group_scale).square().sum()
            total, gradient = self._loss_and_gradient(current.detach())
            torch.autograd.backward([current, extra], [gradient, torch.ones_like(extra)])
            progress.advance(1)
            return total + extra.detach()

        optimizer = torch.optim.LBFGS(
            variables,
            max_iter=STEPS,
            max_eval=STEPS + 4,
            history_size=HISTORY,
            line_search_fn="strong_wolfe",
        )
        optimizer.step(loss)
        return embeddings().detach()

    def _loss_and_gradient(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        total, gradient = (
            embeddings.new_zeros((), dtype=torch.float64),
            torch.zeros_like(embeddings),
        )
        for rows in self.states.chunks():
            part, weights = self.states.chosen(rows), self.weights[rows]
            logits = self.head.logits(part.hidden, embeddings)
            (nats, totals), slopes = losses(part, logits), self.head.slopes(logits)
            total += (nats * weights).double().sum()
            errors = logits.sub_(totals[:, None]).clamp_(min=-40).exp_()  # denormals are slow
            places = torch.nonzero(part.targets != OLD)[:, 0]
            errors[places, part.targets[places]] -= 1
            gradient.addmm_(errors.mul_(slopes).T, part.hidden * weights[:, None])
        return total, gradient
