# yaml-language-server: $schema=schema.json
# The study of github.com/jvonrad/XScript-Pretraining, with its lossy settings.
# FLORES+ is gated: accept its terms on huggingface.co and set HF_TOKEN. See docs/cluster.md.
seed: 42
vocab_size: 65536
languages: [en, de, fr, ar, zh]

text:
  - path: hf://datasets/HuggingFaceFW/fineweb-2/data/{lang}/train/*.parquet
    codes: {deu_Latn: de, fra_Latn: fr, arb_Arab: ar, cmn_Hani: zh}
    exclude: ["*_removed", "und_*"]
  - {path: "hf://datasets/HuggingFaceFW/fineweb/data/CC-MAIN-*/*.parquet", language: en}
parallel:
  dev:
    path: hf://datasets/openlanguagedata/flores_plus/dev/{lang}.jsonl
    codes: &flores {eng_Latn: en, deu_Latn: de, fra_Latn: fr, arb_Arab: ar, cmn_Hans: zh}
  eval:
    path: hf://datasets/openlanguagedata/flores_plus/devtest/{lang}.jsonl
    codes: *flores
  decontaminate: false  # as in the original study, here and in the corpora

corpora:
  starved: {mixture: temperature, temperature: 100, max_languages: 419, bytes: 4GB, decontaminate: false}
  destarved: {mixture: content, bytes: 4GB, decontaminate: false}

# SentencePiece needs hours and tens of GB for each Unigram model. With `engine: native` one takes
# minutes and needs fewer tokens, but is no longer the original study's.
tokenizers:
  unigram_starved: {flavor: unigram, corpus: starved, normalization: nmt_nfkc}
  unigram_destarved: {flavor: unigram, corpus: destarved, normalization: nmt_nfkc}
  bpe_starved: {flavor: bpe, corpus: starved, split: whitespace, whole_characters: false}
  bpe_destarved: {flavor: bpe, corpus: destarved, split: whitespace, whole_characters: false}
  pa_destarved: {flavor: pa, corpus: destarved, split: whitespace, whole_characters: false, variant: window}

datasets:
  sample: {bytes_per_language: 10MB, dtype: uint16}

gate:
  contrasts:
    - {baseline: unigram_starved, candidate: unigram_destarved, languages: [ar, zh], min_ratio: 1.1}
    - {baseline: bpe_starved, candidate: bpe_destarved, languages: [ar, zh], min_ratio: 1.1}
