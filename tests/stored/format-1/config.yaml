name: stored
output: output
corpora:
  pairs: {train: {en: gone.en, de: gone.de}, valid: 0.2}
vocabs:
  default: {kind: subword, size: 290}
  words: {kind: word}
parts:
  english: {width: 8, bidirectional: true, dropout: 0}
  german: {width: 8, kind: gru, attention: true, vocab: words, dropout: 0}
tasks:
  translate: {objective: seq2seq, corpus: pairs, source: en, target: de, encoder: english, decoder: german}
  rebuild: {objective: autoencoder, corpus: pairs, source: de, decoder: german, alpha: 0.1}
  model: {objective: language_model, corpus: pairs, source: de, decoder: german, alpha: 0.1}
train: {updates: 300, learning_rate: 0.02, select: translate.loss, log_every: 1000, validate_every: 1000, device: cpu}
tracking: {enabled: false}
