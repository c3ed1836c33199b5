# One LSTM layer of 256 on each side, bilinear attention, untied embeddings: the model that eole builds.
name: workload-a
corpora:
  m30k:
    train:
      en: ${SEQLOOM_DATA}/multi30k/train.en.gz
      de: ${SEQLOOM_DATA}/multi30k/train.de.gz
vocabs:
  default: {kind: subword, size: 8000}
parts:
  english: {kind: lstm, width: 256, dropout: 0.3}
  german: {kind: lstm, width: 256, dropout: 0.3, attention: true, tie_embeddings: false}
tasks:
  translate: {objective: seq2seq, corpus: m30k, source: en, target: de, encoder: english, decoder: german,
              batch: {examples: 128}, label_smoothing: 0.1}
train: {learning_rate: 0.002, weight_decay: 0, clip: 5, precision: fp32, device: cpu}
