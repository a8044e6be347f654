# yaml-language-server: $schema=../schema.json
# Does the tokenizer with fewer tokens make the better model? It needs the extra `trial`.
vocab_size: 2048
languages: [en, de, fr]

text: {builtin: demo}
parallel:
  dev: {builtin: demo}
  eval: {builtin: demo}

corpora:
  equal: {mixture: content, bytes: 400kB, decontaminate: true}

tokenizers:
  words: {flavor: bpe, corpus: equal}
  lines: {flavor: bpe, corpus: equal, split: none}

datasets:
  sample: {holdout: 0.02}

trials:
  tiny: {width: 64, layers: 2, context: 64, steps: 400, seeds: 3}

gate:
  contrasts:
    - {baseline: lines, candidate: words, max_loss_ratio: 1.1}
