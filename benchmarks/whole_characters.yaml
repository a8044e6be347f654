# The trial of `whole_characters` in docs/measurements.md. Link `corpus` to the benchmark's folder,
# and `ntrex` to NTREX's. No language here has fewer than three bytes in a character.
vocab_size: 4096
languages: [th, km, ta, zh, ko]

text: {path: "corpus/{lang}.txt"}
parallel:
  dev:
    path: "ntrex/dev/{lang}.txt"
    codes: &codes {tha: th, khm: km, tam: ta, zho-CN: zh, kor: ko}
  eval: {path: "ntrex/eval/{lang}.txt", codes: *codes}
  articles: ntrex/eval_articles.txt

corpora:
  five: {mixture: content, bytes: 4MB}

tokenizers:
  whole: {flavor: bpe, corpus: five}
  free: {flavor: bpe, corpus: five, whole_characters: false}

datasets:
  sample: {bytes_per_language: 900kB, holdout: 0.05}

trials:
  small: {width: 96, layers: 2, context: 128, steps: 700, seeds: 3, gpu: false}

gate:
  contrasts:
    - {baseline: free, candidate: whole}
