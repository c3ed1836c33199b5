name: stored
output: output
corpora:
  pairs: {train: gone.jsonl, valid: 0.2, split_by: en, images: {photo: gone}, image_size: 8, vectors: {size: 2}}
vocabs:
  default: {kind: word}
parts:
  english: {kind: transformer, width: 8, layers: 1, heads: 2, dropout: 0}
  german: {kind: transformer, width: 8, layers: 1, heads: 2, dropout: 0}
  photos: {kind: conv, width: 4, layers: 2}
  sizes: {kind: projection, width: 4}
tasks:
  translate: {objective: seq2seq, corpus: pairs, source: en, target: de, encoder: english, decoder: german}
  caption: {objective: seq2seq, corpus: pairs, source: photo, target: de, encoder: photos, decoder: german}
  describe: {objective: seq2seq, corpus: pairs, source: size, target: de, encoder: sizes, decoder: german}
  finish: {objective: half_skip_thought, corpus: pairs, source: de, encoder: german, decoder: german}
  model: {objective: language_model, corpus: pairs, source: de, decoder: german, pack: true}
mix: {policy: adaptive, floor: 0.19, window: 100}
train: {updates: 300, learning_rate: 0.02, select: translate.loss, log_every: 1000, validate_every: 1000, device: cpu,
        average: 2}
tracking: {enabled: false}
