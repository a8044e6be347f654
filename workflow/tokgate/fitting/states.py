"""Running the model once, and keeping all that is needed to try out any new output embeddings."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokgate.errors import TokgateError
from tokgate.runtime.progress import Progress
from tokgate.trial.batches import IGNORE_INDEX
from tokgate.trial.pretrained import PretrainedModel

OLD = -1  # stands for a target that is not a new piece
POSITIONS_AT_ONCE = 2048
TIED_IN_LLAMA_CPP = "cohere", "cohere2", "gemma", "gemma2"  # it reads no output layer for these


class States(NamedTuple):
    """What the model computes at each position of some text, apart from the new pieces' logits."""

    hidden: Tensor  # the output layer's input
    old_total: Tensor  # the logsumexp of the other logits
    old_target: Tensor  # the target's logit, if it is among those
    targets: Tensor  # the target's number among the new pieces, or OLD
    is_first: Tensor  # of a document

    @classmethod
    def joined(cls, parts: Sequence["States"]) -> "States":
        """Return the positions of all the parts."""
        return cls(*map(torch.cat, zip(*parts, strict=True)))

    def chosen(self, rows: Any) -> "States":
        """Return some of the positions."""
        return States(*(each[rows] for each in self))

    def chunks(self) -> list[slice]:
        """Return stretches whose logits fit the memory."""
        starts = range(0, len(self.targets), POSITIONS_AT_ONCE)
        return [slice(at, at + POSITIONS_AT_ONCE) for at in starts]


class Head(NamedTuple):
    """How a model gets the new pieces' logits from its final states, given their embeddings."""

    bias: Tensor
    scale: float
    cap: float | None  # logits are squashed to at most this, by tanh

    def finished(self, raw: Tensor) -> Tensor:
        """Scale and cap the output layer's result, in place."""
        raw = raw if self.scale == 1 else raw.mul_(self.scale)
        return raw.div_(self.cap).tanh_().mul_(self.cap) if self.cap else raw

    def logits(self, hidden: Tensor, embeddings: Tensor) -> Tensor:
        """Return the new pieces' logits at each position."""
        return self.finished(torch.addmm(self.bias, hidden, embeddings.T))

    def slopes(self, logits: Tensor) -> Tensor | float:
        """Return the derivative of the logits by the output layer's result."""
        return self.scale * (1 - (logits / self.cap) ** 2) if self.cap else self.scale

    def nats(self, states: States, embeddings: Tensor) -> float:
        """Return the model's total loss with these output embeddings."""
        total = 0.0
        for part in map(states.chosen, states.chunks()):
            total += losses(part, self.logits(part.hidden, embeddings))[0].double().sum().item()
        return total


def losses(states: States, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return each position's loss, and the logsumexp of all its logits."""
    totals = torch.logaddexp(states.old_total, logits.logsumexp(1))
    new_target = logits.gather(1, states.targets.clamp(min=0)[:, None])[:, 0]
    return totals - torch.where(states.targets == OLD, states.old_target, new_target), totals


class Runner:
    """An adapted model whose `new` ids are being fitted."""

    def __init__(self, model: PretrainedModel, new: slice) -> None:
        self.model, self.new = model, new
        self.inputs = model.network.get_input_embeddings().weight.data
        layer = model.network.get_output_embeddings()
        if not isinstance(layer, torch.nn.Linear):
            raise self._refusal("its output layer is not a plain linear one")
        self.outputs, self._seen = layer.weight.data, list[tuple[Tensor, Tensor]]()
        self.tied_head = None  # the name that the output layer's tensor gets, if it has none
        if self.outputs.data_ptr() == self.inputs.data_ptr():
            if model.network.config.model_type in TIED_IN_LLAMA_CPP:
                raise self._refusal("it has to untie the embeddings, and llama.cpp ties them again")
            names = (name for name, each in model.network.named_modules() if each is layer)
            self.tied_head = f"{next(names)}.weight"
        self._is_probing = True
        layer.register_forward_hook(self._note)
        bias = torch.zeros(len(self.outputs)) if layer.bias is None else layer.bias.data
        self.head = self._head(bias[new].to(self.outputs.device, torch.float32))
        self._is_probing = False

    def _note(self, layer: Any, given: tuple[Tensor, ...], raw: Tensor) -> None:
        self._seen[:] = [(given[0], raw.clone() if self._is_probing else raw)]

    def _refusal(self, reason: str) -> TokgateError:
        kind = self.model.network.config.model_type
        return TokgateError(f"--fit does not work for a model of type {kind}: {reason}")

    def _head(self, bias: Tensor) -> Head:
        """Find what the model does to its output layer's result, by watching it."""
        logits = self.model.logits([[*range(self.new.start - 8, self.new.start)]]).float()
        if not self._seen or self._seen[0][1].shape != logits.shape:
            raise self._refusal("its logits do not come straight from its output layer")
        raw, config = self._seen[0][1].float(), self.model.network.config.get_text_config()
        caps = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")
        cap = next(filter(None, (getattr(config, key, None) for key in caps)), None)
        is_small = logits.abs() <= logits.abs().median()
        scaled = cap * torch.atanh(logits[is_small] / cap) if cap else logits[is_small]
        scale = float((scaled * raw[is_small]).sum() / raw[is_small].square().sum())
        head = Head(bias, 1.0 if math.isclose(scale, 1, rel_tol=2e-3) else scale, cap)
        if not torch.allclose(
            head.finished(raw.clone()), logits, rtol=0.02, atol=0.02 * float(logits.std())
        ):
            raise self._refusal("it changes its logits in a way that tokgate does not know")
        return head

    def states(self, documents: Sequence[Sequence[int]], progress: Progress) -> States:
        """Run the model on documents, each by itself, as `tokgate score` does."""
        parts, new = [], self.new
        for _, batch in self.model.batches(documents):
            logits = self.model.logits(batch.inputs).flatten(0, 1)
            targets = torch.from_numpy(batch.targets).to(logits.device)
            is_first = torch.zeros_like(targets, dtype=torch.bool)
            is_first[:, 0], targets = True, targets.flatten()
            target_logits = logits.gather(1, targets.clamp(min=0)[:, None])[:, 0].float()
            totals = torch.cat([self._old_total(each) for each in logits.split(64)])
            is_new = (new.start <= targets) & (targets < new.stop)
            numbers = torch.where(is_new, targets - new.start, OLD)
            hidden = self._seen.pop()[0].flatten(0, 1).float()
            found = States(hidden, totals, target_logits, numbers, is_first.flatten())
            parts.append(found.chosen(targets != IGNORE_INDEX))
            progress.advance(len(parts[-1].targets))
        return States.joined(parts)

    def _old_total(self, logits: Tensor) -> Tensor:
        logits = logits.to(torch.float32, copy=True)
        logits[:, self.new] = -math.inf
        return logits.logsumexp(1)
