name: sentence-vae
corpora:
  ptb:
    train: ${SEQLOOM_DATA}/ptb/train.txt.gz
    valid: ${SEQLOOM_DATA}/ptb/valid.txt.gz
    test: ${SEQLOOM_DATA}/ptb/test.txt.gz
vocabs:
  default: {kind: word}
tasks:
  vae: {objective: sentence_vae, corpus: ptb, dropout: 0.25, sampled_softmax: 1500, right_to_left: true}
train:
  epochs: 10
  precision: fastest
