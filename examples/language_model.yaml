# A word-level LSTM language model of Penn Treebank sentences.
name: language-model
corpora:
  ptb:
    train: ${SEQLOOM_DATA}/ptb/train.txt.gz
    valid: ${SEQLOOM_DATA}/ptb/valid.txt.gz
    test: ${SEQLOOM_DATA}/ptb/test.txt.gz
vocabs:
  default: {kind: word}
tasks:
  lm: {objective: language_model, corpus: ptb, dropout: 0.2}
train:
  epochs: 2
