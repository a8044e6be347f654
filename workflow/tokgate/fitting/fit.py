"""Fitting an adapted model's new embeddings, without harming what the model knew."""

import gc
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from tokgate.adapt.embeddings import FittedRows
from tokgate.adapt.vocabulary import VocabularyChange
from tokgate.errors import TokgateError
from tokgate.fitting.embeddings import (
    CALIBRATIONS,
    PENALTY,
    OutputFit,
    OutputStart,
    output_start,
    weighted_inputs,
)
from tokgate.fitting.states import OLD, Runner, States
from tokgate.fitting.texts import NEW, Texts, divided
from tokgate.runtime.progress import Progress, log
from tokgate.storage.tables import Row
from tokgate.text.files import TextFile
from tokgate.trial.pretrained import PretrainedModel

HARM = 0.01  # the share by which a text's loss may exceed the unfitted model's
PROTECTED_WEIGHT = 40.0  # of all the protected text, against all the new text
CONTEXT = 256
TOKENS_AT_ONCE = 512
FLOAT32_BYTES = 2 * 10**9  # a smaller checkpoint runs in float32, and a larger one in its own dtype
LOWERINGS = 0.0, 0.7, 1.4  # of every new piece's logit; the least that does no harm is taken

Losses = dict[str, float]  # in nats, by text


class Candidate(NamedTuple):
    """Output embeddings, and how they were found."""

    method: str
    outputs: Tensor


@dataclass
class Fit:
    """One run of `adapt --fit`. Call `rows` first, then `verify` on the folder that has them."""

    model: str
    new: Sequence[TextFile]
    protected: Sequence[TextFile]
    held_out: Sequence[TextFile]
    seed: int
    threads: int
    method: str | None = None  # in words, if a fit has been accepted
    losses: dict[str, Losses] = field(default_factory=dict)  # by model
    added_parameters: int = 0  # by untying
    _texts: Texts = field(init=False)
    _dtype: str = field(init=False)

    def rows(self, folder: Path, change: VocabularyChange) -> FittedRows | None:
        """Return better embeddings for the unfitted model in `folder`, or None if none are."""
        torch.set_num_threads(self.threads)
        size = sum(path.stat().st_size for path in folder.glob("*.safetensors"))
        self._dtype = "float32" if size < FLOAT32_BYTES else "auto"
        self._texts = divided(change.new, self.new, self.protected, self.held_out, self.seed)
        self.losses["original"], inputs, start = self._original(change)
        gc.collect()  # so that only one model is in memory
        runner = Runner(self._loaded(folder), slice(len(change.kept), change.new.vocab_size))
        ids = {name: change.new.encode_batch(texts) for name, texts in self._texts.checks.items()}
        averaged = runner.outputs[runner.new].to(torch.float32, copy=True)
        spans_tokens = torch.tensor(
            [len(each) > 1 for each in change.spellings], device=inputs.device
        )
        inputs = torch.where(spans_tokens[:, None], inputs, runner.inputs[runner.new].float())
        before = _Checks(runner, ids)
        self.losses["unfitted"] = unfitted = before.losses(averaged)
        runner.inputs[runner.new] = inputs  # tied output embeddings change too, but are not used
        checks = before.after_new_inputs()
        for method, outputs in self._candidates(runner, start, averaged):
            found = checks.losses(outputs)
            limits = {name: (1 + HARM) * unfitted[name] for name in found} | {NEW: unfitted[NEW]}
            harmed = [name for name in found if not found[name] < limits[name]]  # true for NaN too
            if not harmed:
                self.method, self.losses["fitted"] = method, found
                self.added_parameters = runner.outputs.numel() if runner.tied_head else 0
                return FittedRows(inputs.cpu().numpy(), outputs.cpu().numpy(), runner.tied_head)
            rises = (f"{name} by {found[name] / unfitted[name] - 1:.1%}" for name in harmed)
            log.info("rejected %s, which raises the loss on %s", method, ", ".join(rises))
        return None

    def _loaded(self, folder: Path | str) -> PretrainedModel:
        model = PretrainedModel(str(folder), None, self._dtype, None, self.model)
        model.context, model.tokens_at_once = min(model.context, CONTEXT), TOKENS_AT_ONCE
        return model

    def _original(self, change: VocabularyChange) -> tuple[Losses, Tensor, OutputStart]:
        """Score the original, and initialise the new embeddings from its unpruned ones."""
        model = self._loaded(self.model)
        Runner(model, slice(change.old.vocab_size, change.old.vocab_size))  # refuses a model early
        inputs = model.network.get_input_embeddings().weight.data
        outputs = model.network.get_output_embeddings().weight.data
        progress = Progress("scoring the original model", "tokens")
        found = {
            name: float(model.nats(change.old.encode_batch(texts), progress).sum())
            for name, texts in self._texts.checks.items()
        }
        spellings = change.spellings
        return found, weighted_inputs(inputs, spellings), output_start(outputs, spellings)

    def _candidates(
        self, runner: Runner, start: OutputStart, averaged: Tensor
    ) -> Iterator[Candidate]:
        """Yield output embeddings, from the boldest to the most cautious."""
        texts = self._texts.new, self._texts.protected
        progress = Progress("running the model", "tokens", sum(map(len, chain(*texts))))
        new, protected = (runner.states(documents, progress) for documents in texts)
        new = new.chosen(~new.is_first)  # nothing before it says which language follows
        if not len(new.targets):
            raise TokgateError("--fit needs --input documents of more than one token")
        states, ratio = States.joined([new, protected]), len(new.targets) / len(protected.targets)
        weights = torch.ones_like(states.old_total)
        fit = OutputFit(runner.head, states, weights)
        rounds = Progress("calibrating", "rounds", CALIBRATIONS)
        start = start._replace(embeddings=fit.calibrated(start.embeddings, rounds))

        def lowered(method: str, outputs: Tensor) -> Iterator[Candidate]:
            for step in LOWERINGS:
                how = f"{method} with the new logits lowered by {step}" if step else method
                yield Candidate(how, outputs - step * fit.bias_direction)

        for caution, method in (1, "the full fit"), (4, "a more regularised fit"):
            weights[len(new.targets) :] = caution * PROTECTED_WEIGHT * ratio
            penalty, steps = caution * PENALTY, Progress("fitting", "passes")
            yield from lowered(method, fit.fitted(start, penalty, steps))
        yield from lowered("a calibration of the new pieces' frequencies", start.embeddings)
        yield Candidate("the first step alone, which leaves the output layer averaged", averaged)

    def verify(self, folder: Path) -> None:
        """Load the written model as a user would, and require the losses that the fit expects."""
        gc.collect()
        model, progress = self._loaded(folder), Progress("verifying", "tokens")
        for name in islice(self._texts.checks, 2):  # the input and one protected file
            ids = model.tokenizer.encode_batch(self._texts.checks[name])
            found = float(model.nats(ids, progress).sum())
            if not math.isclose(found, self.losses["fitted"][name], rel_tol=HARM / 2):
                raise TokgateError(
                    f"--fit does not work for a model of type {model.network.config.model_type}: "
                    "transformers does not load its fitted embeddings; nothing was written"
                )

    def worse_than_original(self) -> dict[str, float]:
        """Return the texts on which the written model is worse, and the share by which it is."""
        written = self.losses.get("fitted", self.losses["unfitted"])
        rises = {name: written[name] / nats - 1 for name, nats in self.losses["original"].items()}
        return {name: rise for name, rise in rises.items() if rise > HARM}

    def table(self) -> list[Row]:
        """Return each model's bits per byte on each text that was kept out of the fit."""
        rows = []
        for name, texts in self._texts.checks.items():
            size = sum(len(text.encode()) for text in texts)
            bits = {model: nats[name] / math.log(2) / size for model, nats in self.losses.items()}
            rows.append({"text": name, "bytes": size, **bits})
        return rows


class _Checks:
    """The states of the texts that are kept out of the fit."""

    def __init__(
        self,
        runner: Runner,
        ids: Mapping[str, list[list[int]]],
        known: Mapping[str, States] | None = None,
    ) -> None:
        self._runner, self._ids, known = runner, ids, known or {}
        progress = Progress("running the model on held-out text", "tokens")
        self._states = {name: known.get(name) or runner.states(ids[name], progress) for name in ids}

    def after_new_inputs(self) -> "_Checks":
        """Run the model again on the texts that have a new piece."""
        same = {name: each for name, each in self._states.items() if each.targets.max() == OLD}
        return _Checks(self._runner, self._ids, same)

    def losses(self, outputs: Tensor) -> Losses:
        """Return the loss on each text with these output embeddings."""
        return {name: self._runner.head.nats(each, outputs) for name, each in self._states.items()}
