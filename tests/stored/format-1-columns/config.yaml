name: stored
output: output
corpora:
  pairs: {train: gone.csv, valid: 0.2, split_by: en, images: {photo: gone}, image_size: 2, vectors: {size: 2}}
vocabs:
  default: {file: gone.json}
  words: {kind: word, stop_words: [acht]}
parts:
  english: {width: 8, bidirectional: true, dropout: 0}
  german: {width: 8, attention: true, vocab: words, dropout: 0}
tasks:
  translate: {objective: seq2seq, corpus: pairs, source: en, target: de, encoder: english, decoder: german}
train: {updates: 300, learning_rate: 0.02, select: translate.loss, log_every: 1000, validate_every: 1000, device: cpu}
tracking: {enabled: false}
