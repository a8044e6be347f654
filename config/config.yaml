# yaml-language-server: $schema=schema.json
# The demo: interface text from Django and Plone. For your own text, replace each
# `builtin: demo` with a path such as `path: "data/train/{lang}.txt"`.
vocab_size: 4096
languages: [en, de, fr, ar, zh]

text: {builtin: demo}
parallel:
  dev: {builtin: demo}
  eval: {builtin: demo}

corpora:  # there is only enough Arabic for about this much equal content
  starved: {mixture: temperature, temperature: 100, bytes: 160kB}
  destarved: {mixture: content, bytes: 160kB}

tokenizers:
  unigram_starved: {flavor: unigram, engine: native, corpus: starved, special_tokens: &chat [<user>, <assistant>, <system>]}
  unigram_destarved: {flavor: unigram, engine: native, corpus: destarved, special_tokens: *chat}
  bpe_starved: {flavor: bpe, corpus: starved, special_tokens: *chat}
  bpe_destarved: {flavor: bpe, corpus: destarved, special_tokens: *chat}
  pa_destarved: {flavor: pa, corpus: destarved, special_tokens: *chat}
  pa_unigram_destarved: {flavor: pa_unigram, corpus: destarved, special_tokens: *chat}
  unigram_extended: {flavor: extend, base: unigram_starved, corpus: destarved, add: 512}

datasets:  # a sample of the text, packed with every tokenizer and read back
  sample: {bytes_per_language: 10MB, dtype: auto, decontaminate: true}

trials:  # a quick hint at model quality; only `model: decoder` affects the recommendation
  quick: {model: bigram}

gate:
  max_unk_rate: 0
  max_leak: 0
  contrasts:
    - {baseline: unigram_starved, candidate: unigram_destarved, languages: [ar, zh], min_ratio: 1.2}
    - {baseline: bpe_starved, candidate: bpe_destarved, languages: [ar, zh], min_ratio: 1.2}
