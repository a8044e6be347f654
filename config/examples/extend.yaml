# yaml-language-server: $schema=../schema.json
# Teach T5's tokenizer Arabic. English is the anchor and is not being added, so it is protected.
languages: [en, ar]
text: {builtin: demo}
parallel:
  dev: {builtin: demo}
  eval: {builtin: demo}

corpora:
  both: {mixture: weights, weights: {en: 3, ar: 1}, bytes: 160kB}

tokenizers:
  t5: {flavor: import, path: "hf://google-t5/t5-small/spiece.model"}
  t5_arabic: {flavor: extend, base: t5, corpus: both, languages: [ar], add: 1000}

datasets: {}

gate:
  max_unk_rate: 0.005
  max_anchor_drift: 0.02
