"""Measuring a pretrained causal language model's bits per byte, for `tokgate score`.

Unlike loss per token, bits per byte can be compared between models with different tokenizers.
"""

import math
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import ArrayLike

from tokgate.errors import TokgateError, abbreviated, describe
from tokgate.runtime.progress import Progress, log
from tokgate.storage.tables import Row
from tokgate.text.documents import read_documents
from tokgate.text.files import TextFile
from tokgate.tokenizer.base import BosEos
from tokgate.tokenizer.importing.hub import locate_model
from tokgate.tokenizer.loading import load
from tokgate.trial.batches import IGNORE_INDEX, Example, scoring_windows, stacked

DEFAULT_CONTEXT = 1024


class PretrainedModel:
    """A causal model on a device, with its tokenizer. The model's own code is never run."""

    def __init__(self, name: str, device: str | None, dtype: str, context: int | None) -> None:
        self.name, self._tokenizer = name, load(name)
        roles = self._tokenizer.roles
        if (start := roles["eos"] if roles["bos"] is None else roles["bos"]) is None:
            raise TokgateError(f"{name} has no BOS or EOS token to start a document with")
        self._frame = BosEos([start], [])
        self._model = _load(name, device or ("cuda" if torch.cuda.is_available() else "cpu"), dtype)
        config = self._model.config.get_text_config()
        limit = getattr(config, "max_position_embeddings", None) or math.inf
        if context and context > limit:
            raise TokgateError(f"--context {context} is more than the {limit} positions of {name}")
        self._context = context or int(min(DEFAULT_CONTEXT, limit))
        rope = getattr(config, "rope_parameters", None) or vars(config)
        self._unscaled = rope.get("original_max_position_embeddings") or math.inf
        self._require_causal()
        log.info("scoring %s on %s, in %s", name, self._model.device, dtype)

    def score(self, file: TextFile, batch_size: int) -> Row:
        """Return the row of the `scores` table for one file, whose documents are scored apart."""
        nats, size, tokens, changed = 0.0, 0, 0, 0
        progress = Progress(f"scoring {file.path}", "tokens")
        for texts in read_documents([file], warn=False):
            documents = self._tokenizer.encode_batch(texts)
            size += sum(len(text.encode()) for text in texts)
            tokens += sum(map(len, documents))
            decoded = (self._tokenizer.decode(ids, skip_special_tokens=False) for ids in documents)
            changed += sum(one != other for one, other in zip(texts, decoded, strict=True))
            framed = (np.array([*self._frame.before, *ids]) for ids in documents)
            windows = [
                w for ids in framed for w in scoring_windows(ids, self._frame, self._context)
            ]
            windows.sort(key=lambda window: -len(window.inputs))  # for less padding
            for batch in self._batches(windows, batch_size):
                nats += self._nats(batch)
                progress.advance(int((batch.targets != IGNORE_INDEX).sum()))
        if changed:
            log.warning(
                f"the tokenizer of {self.name} changes or drops text in {changed:,} documents of "
                f"{file.path}, so its bits per byte may be too low"
            )
        row = {"model": self.name, "text": file.path, "bytes": size, "tokens": tokens}
        return row | {"bits_per_byte": nats / math.log(2) / size}

    def _batches(self, windows: list[Example], size: int) -> Iterator[Example]:
        """Yield batches that never pad a window past the length at which LongRoPE rescales."""
        for _, group in groupby(windows, lambda window: len(window.inputs) > self._unscaled):
            while batch := list(islice(group, size)):
                yield stacked(batch)

    def _nats(self, batch: Example) -> float:
        total = 0.0
        for logits, row in zip(self._logits(batch.inputs), batch.targets, strict=True):
            targets = torch.from_numpy(row).to(logits.device)
            losses = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
            total += losses.cpu().double().sum().item()
        return total

    def _logits(self, inputs: ArrayLike) -> Any:
        """Run the model on rows of ids. Padding is on the right, where no earlier token looks."""
        ids = torch.tensor(inputs, device=self._model.device)
        try:
            with torch.inference_mode():
                return self._model(ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        except torch.OutOfMemoryError:
            raise TokgateError("out of GPU memory; lower --batch-size or --context") from None

    def _require_causal(self) -> None:
        """Refuse a model, such as BERT, that would see the tokens that it is asked to predict."""
        rows = len(self._model.get_input_embeddings().weight)
        if any(
            i not in self._tokenizer.special_names for i in range(rows, self._tokenizer.vocab_size)
        ):
            raise TokgateError(f"{self.name}: the tokenizer has more ids than the model's {rows}")
        one, other = (
            self._logits([[*self._frame.before, rows // 2 + n]])[0, 0].float() for n in (0, 1)
        )
        if not torch.allclose(one, other, atol=0.01 * one.std().item()):
            raise TokgateError(f"{self.name} is not a causal model: it looks at later tokens")


def _load(name: str, device: str, dtype: str) -> Any:
    folder, _ = locate_model(name)
    transformers.logging.disable_progress_bar()
    try:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        is_text_only = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        kind = "AutoModelForCausalLM" if is_text_only else "AutoModelForImageTextToText"
        is_known = is_text_only or type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if config.is_encoder_decoder or not is_known:
            raise TokgateError(f"{config.model_type} is not a causal language model")
        model, found = getattr(transformers, kind).from_pretrained(
            folder, dtype=getattr(torch, dtype), trust_remote_code=False, output_loading_info=True
        )
        if missing := sorted(found["missing_keys"]):
            raise TokgateError(f"its checkpoint lacks {abbreviated(missing)}")
        return model.to(device).eval()
    except Exception as error:  # the errors of transformers and torch share no narrower base class
        raise TokgateError(f"{name} cannot be scored on {device}: {describe(error)}") from None
