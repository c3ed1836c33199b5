# A sentence VAE of Penn Treebank sentences. It decodes right to left, as imputing the end of a sentence wants.
name: sentence-vae
corpora:
  ptb:
    train: ${SEQLOOM_DATA}/ptb/train.txt.gz
    valid: ${SEQLOOM_DATA}/ptb/valid.txt.gz
    test: ${SEQLOOM_DATA}/ptb/test.txt.gz
vocabs:
  default: {kind: word}
tasks:
  vae: {objective: sentence_vae, corpus: ptb, dropout: 0.2, keep: 0.95, sampled_softmax: 1500, right_to_left: true}
train:
  epochs: 16
  weight_decay: 0.25
  precision: fastest
