"""Prints the merges of tokenizers 0.23's trainers. Its argument is JSON from test_engine.py."""

import json
import sys
from pathlib import Path

from sampletext import read_lines


def main(root, languages, merges, options):
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    def texts(split):
        return [read_lines(Path(root, split, f"{language}.txt")) for language in languages]

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    if options is None:
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(
            vocab_size=256 + merges, initial_alphabet=alphabet, show_progress=False
        )
        tokenizer.train_from_iterator(texts("train"), trainer)
    else:
        ratio = options.pop("ratio", None)
        trainer = trainers.ParityBpeTrainer(num_merges=merges, min_frequency=2, **options)
        steering = {"ratio": ratio} if ratio else {"dev_iterators": [iter(t) for t in texts("dev")]}
        trainer.train_from_iterator(tokenizer, [iter(t) for t in texts("train")], **steering)
    print(json.dumps(json.loads(tokenizer.to_str())["model"]["merges"]))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
