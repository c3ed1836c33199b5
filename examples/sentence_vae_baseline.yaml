# The decoder of sentence_vae.yaml alone, as a language model, trained in the same way.
name: sentence-vae-baseline
corpora:
  ptb:
    train: ${SEQLOOM_DATA}/ptb/train.txt.gz
    valid: ${SEQLOOM_DATA}/ptb/valid.txt.gz
    test: ${SEQLOOM_DATA}/ptb/test.txt.gz
vocabs:
  default: {kind: word}
tasks:
  lm: {objective: language_model, corpus: ptb, dropout: 0.2, sampled_softmax: 1500, right_to_left: true}
train:
  epochs: 16
  weight_decay: 0.25
  precision: fastest
