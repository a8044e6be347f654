"""Working out new input and output embeddings. docs/methods.md describes the steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tokgate.fitting.states import OLD, Head, States, losses
from tokgate.runtime.progress import Progress

Spellings = Sequence[Sequence[int]]  # the old ids of each new piece's text; there may be none

CALIBRATIONS = 8
STEPS = 12
PENALTY = 75.0  # on the square of each piece's own move, in whitened coordinates


def weighted_inputs(table: Tensor, spellings: Spellings) -> Tensor:
    """Return input embeddings in which a piece's later parts count more, each twice the one before.

    A mean lies nearer the centre than its parts do, so it is moved out to their usual distance.
    """
    centre = _mean(table)
    found = centre.repeat(len(spellings), 1)
    for number, spelling in enumerate(spellings):
        if spelling:
            parts = table[[*spelling]].float() - centre
            own = 0.5 ** torch.arange(len(parts) - 1, -1, -1, device=table.device) @ parts
            found[number] += own * parts.norm(dim=1).mean() / own.norm().clamp(min=1e-12)
    return found


def output_parts(table: Tensor, spellings: Spellings) -> tuple[Tensor, Tensor]:
    """Return the output embeddings to start from, and each piece's first, mean and last part.

    The parts are centred.
    """
    centre = _mean(table)
    parts = centre.new_zeros(3, len(spellings), len(centre))
    for number, spelling in enumerate(spellings):
        if spelling:
            own = table[[*spelling]].float() - centre
            parts[:, number] = torch.stack([own[0], own.mean(0), own[-1]])
    return centre + (parts[0] + parts[1]) / 2, parts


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
    def constant(self) -> Tensor:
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
            embeddings = embeddings + shifts[:, None] * self.constant
            progress.advance(1)
        return embeddings

    def fitted(self, start: Tensor, parts: Tensor, penalty: float, progress: Progress) -> Tensor:
        """Minimise the cross-entropy, which is convex in the output embeddings.

        Each piece moves by a vector of its own, by one that all share, and by shared multiples of
        its `parts`. The variables are scaled so that the loss is about as curved in each.
        """
        values, vectors = torch.linalg.eigh(self._moments)
        whitening = (vectors * (values + 0.01 * values.median()).rsqrt() @ vectors.T).float()
        whitening /= self.head.scale
        own_scale, shared_scale = (
            (self._counts[:, None] + 2 * penalty).rsqrt(),
            self.weights.sum().rsqrt(),
        )
        spreads = (parts @ self._moments.float() * parts).sum(2).mean(1).sqrt() * abs(
            self.head.scale
        )
        parts = parts * (shared_scale / spreads.clamp(min=1e-9))[:, None, None]
        variables = [
            torch.zeros_like(each, requires_grad=True) for each in (start, start[0], spreads)
        ]

        def embeddings() -> Tensor:
            own, shared, multiples = variables
            moves = (own * own_scale + 3 * shared * shared_scale) @ whitening
            return start + moves + torch.tensordot(multiples, parts, 1)

        def loss() -> Tensor:
            optimizer.zero_grad()
            current, extra = embeddings(), penalty * (variables[0] * own_scale).square().sum()
            total, gradient = self._loss_and_gradient(current.detach())
            torch.autograd.backward([current, extra], [gradient, torch.ones_like(extra)])
            progress.advance(1)
            return total + extra.detach()

        optimizer = torch.optim.LBFGS(
            variables, max_iter=STEPS, max_eval=STEPS + 4, line_search_fn="strong_wolfe"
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
            (own, totals), slopes = losses(part, logits), self.head.slopes(logits)
            total += (own * weights).double().sum()
            errors = logits.sub_(totals[:, None]).clamp_(min=-40).exp_()  # denormals are slow
            places = torch.nonzero(part.targets != OLD)[:, 0]
            errors[places, part.targets[places]] -= 1
            gradient.addmm_(errors.mul_(slopes).T, part.hidden * weights[:, None])
        return total, gradient
