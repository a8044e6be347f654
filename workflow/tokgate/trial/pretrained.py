"""Running a pretrained causal language model on documents, and measuring its bits per byte.

Unlike loss per token, bits per byte can be compared between models with different tokenizers.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike, NDArray

from tokgate.errors import TokgateError, abbreviated, describe
from tokgate.numerics.statistics import Bootstrap
from tokgate.runtime.progress import Progress, log
from tokgate.storage.tables import Row
from tokgate.tokenizer.base import BosEos
from tokgate.tokenizer.importing.hub import locate_model
from tokgate.tokenizer.loading import load
from tokgate.trial.batches import IGNORE_INDEX, Example, scoring_windows, stacked

DEFAULT_CONTEXT = 1024


class PretrainedModel:
    """A causal model on a device, with its tokenizer. The model's own code is never run.

    `name` stands for the `source` in messages. A batch has at most `batch_size` windows, and unless
    it is a single one, at most `tokens_at_once` tokens.
    """

    def __init__(
        self, source: str, device: str | None, dtype: str, context: int | None, name: str = ""
    ) -> None:
        self.name = name = name or source
        self.tokenizer, self.batch_size, self.tokens_at_once = (
            load(source),
            sys.maxsize,
            sys.maxsize,
        )
        roles = self.tokenizer.roles
        if (start := roles["eos"] if roles["bos"] is None else roles["bos"]) is None:
            raise TokgateError(f"{name} has no BOS or EOS token to start a document with")
        self._frame = BosEos([start], [])
        device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.network = _load(source, name, device, dtype)
        config = self.network.config.get_text_config()
        limit = getattr(config, "max_position_embeddings", None) or math.inf
        if context and context > limit:
            raise TokgateError(f"--context {context} is more than the {limit} positions of {name}")
        self.context = context or int(min(DEFAULT_CONTEXT, limit))
        rope = getattr(config, "rope_parameters", None) or vars(config)
        self._unscaled = rope.get("original_max_position_embeddings") or math.inf
        self._require_causal()
        log.info("running %s on %s, in %s", name, self.network.device, self.network.dtype)

    def score(self, name: str, texts: Sequence[str]) -> tuple[Row, NDArray[np.float64]]:
        """Return the row of the `scores` table for some documents, and the loss on each."""
        documents = self.tokenizer.encode_batch(texts)
        decoded = (self.tokenizer.decode(ids, skip_special_tokens=False) for ids in documents)
        if changed := sum(one != other for one, other in zip(texts, decoded, strict=True)):
            log.warning(
                f"the tokenizer of {self.name} changes or drops text in {changed:,} documents of "
                f"{name}, so its bits per byte may be too low"
            )
        size, tokens = sum(len(text.encode()) for text in texts), sum(map(len, documents))
        nats = self.nats(documents, Progress(f"scoring {name}", "tokens", tokens))
        row = {"model": self.name, "text": name, "bytes": size, "tokens": tokens}
        return row | {"bits_per_byte": nats.sum() / math.log(2) / size}, nats

    def nats(self, documents: Sequence[Sequence[int]], progress: Progress) -> NDArray[np.float64]:
        """Return the loss on each document, which is scored by itself."""
        found = np.zeros(len(documents))
        for numbers, batch in self.batches(documents):
            for number, logits, row in zip(
                numbers, self.logits(batch.inputs), batch.targets, strict=True
            ):
                targets = torch.from_numpy(row).to(logits.device)
                losses = torch.nn.functional.cross_entropy(
                    logits.float(), targets, reduction="none"
                )
                found[number] += losses.cpu().double().sum().item()
            progress.advance(int((batch.targets != IGNORE_INDEX).sum()))
        return found

    def batches(
        self, documents: Sequence[Sequence[int]]
    ) -> Iterator[tuple[Sequence[int], Example]]:
        """Yield batches of windows, each after the numbers of its windows' documents.

        No window is padded past the length at which LongRoPE rescales.
        """
        framed = (np.array([*self._frame.before, *ids]) for ids in documents)
        windows = [
            (number, window)
            for number, ids in enumerate(framed)
            for window in scoring_windows(ids, self._frame, self.context)
        ]
        windows.sort(key=lambda each: -len(each[1].inputs))  # for less padding
        for _, group in groupby(windows, lambda each: len(each[1].inputs) > self._unscaled):
            for first in group:
                size = min(self.batch_size, max(self.tokens_at_once // len(first[1].inputs), 1))
                numbers, rows = zip(first, *islice(group, size - 1), strict=True)  # noqa: B031
                yield numbers, stacked(rows)

    def logits(self, inputs: ArrayLike) -> Any:
        """Run the model on rows of ids. Padding is on the right, where no earlier token looks."""
        ids = torch.tensor(inputs, device=self.network.device)
        try:
            with torch.inference_mode():
                return self.network(
                    ids, attention_mask=torch.ones_like(ids), use_cache=False
                ).logits
        except torch.OutOfMemoryError:
            raise TokgateError(
                "out of GPU memory; lower `score`'s --batch-size or --context, or set "
                "CUDA_VISIBLE_DEVICES to nothing to run on the CPU"
            ) from None

    def _require_causal(self) -> None:
        """Refuse a model, such as BERT, that would see the tokens that it is asked to predict."""
        rows = len(self.network.get_input_embeddings().weight)
        if any(
            i not in self.tokenizer.special_names for i in range(rows, self.tokenizer.vocab_size)
        ):
            raise TokgateError(f"{self.name}: the tokenizer has more ids than the model's {rows}")
        one, other = (
            self.logits([[*self._frame.before, rows // 2 + n]])[0, 0].float() for n in (0, 1)
        )
        if not torch.allclose(one, other, atol=0.01 * one.std().item()):
            raise TokgateError(f"{self.name} is not a causal model: it looks at later tokens")


def compared(scores: Sequence[tuple[Row, NDArray[np.float64]]], seed: int) -> list[Row]:
    """Return the models' rows for one text, each with its change from the first model.

    The interval comes from resampling the documents, in the same way for both models.
    """
    (first, baseline), *others = scores
    bootstrap, rows = Bootstrap(len(baseline), seed), [first]
    for row, nats in others:
        ratio = bootstrap.estimate((bootstrap.totals(nats) / bootstrap.totals(baseline))[None])
        changes = (None if each is None else each - 1 for each in ratio)
        rows.append(row | dict(zip(("change", "change_low", "change_high"), changes, strict=True)))
    return rows


def _load(source: str, name: str, device: str, dtype: str) -> Any:
    folder, _ = locate_model(source)
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        is_text_only = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        kind = "AutoModelForCausalLM" if is_text_only else "AutoModelForImageTextToText"
        is_known = is_text_only or type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if config.is_encoder_decoder or not is_known:
            raise TokgateError(f"{config.model_type} is not a causal language model")
        model, found = getattr(transformers, kind).from_pretrained(
            folder,
            dtype=getattr(torch, dtype, dtype),
            trust_remote_code=False,
            output_loading_info=True,
        )
        if missing := sorted(found["missing_keys"]):
            raise TokgateError(f"its checkpoint lacks {abbreviated(missing)}")
        return model.to(device).eval()
    except Exception as error:  # the errors of transformers and torch share no narrower base class
        raise TokgateError(f"{name} cannot be scored on {device}: {describe(error)}") from None
