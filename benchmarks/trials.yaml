# The trials of docs/measurements.md. Link `corpus` to the benchmark's folder, and `ntrex` to NTREX's.
# For the second study, add --config 'languages=[ru, tr, vi, ta, fi]' 'vocab_size=[2048, 4096]'.
vocab_size: [4096, 8192]
languages: [en, de, fr, ar, zh]

text: {path: "corpus/{lang}.txt"}
parallel:
  dev:
    path: "ntrex/dev/{lang}.txt"
    codes: &codes {eng: en, deu: de, fra: fr, arb: ar, zho-CN: zh, rus: ru, tur: tr, vie: vi, tam: ta, fin: fi}
  eval: {path: "ntrex/eval/{lang}.txt", codes: *codes}
  articles: ntrex/eval_articles.txt

corpora:
  five: {mixture: content, bytes: 4MB}
  starved: {mixture: temperature, bytes: 4MB}

tokenizers:
  bpe: &bpe {flavor: bpe, corpus: five, split: o200k, whole_characters: false}
  bpe_no_split: {<<: *bpe, split: none}
  bpe_starved: {<<: *bpe, corpus: starved}
  bpe_superwords: {<<: *bpe, superwords: 0.1}
  pa: {<<: *bpe, flavor: pa}
  pa_superwords: {<<: *bpe, flavor: pa, superwords: 0.1}
  unigram: {flavor: unigram, engine: native, corpus: five}

datasets:
  sample: {bytes_per_language: 600kB, holdout: 0.05}

trials:
  quick: {model: bigram}
  small: {width: 96, layers: 2, context: 128, steps: 700, seeds: 2, gpu: false}
