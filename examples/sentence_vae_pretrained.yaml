# A sentence VAE whose encoder begins as an autoencoder's, with a fresh decoder (Li et al. 2019).
name: sentence-vae-pretrained
corpora:
  ptb:
    train: ${SEQLOOM_DATA}/ptb/train.txt.gz
    valid: ${SEQLOOM_DATA}/ptb/valid.txt.gz
    test: ${SEQLOOM_DATA}/ptb/test.txt.gz
vocabs:
  default: {kind: word}
parts:
  reader: {dropout: 0.2, bidirectional: true}
tasks:
  rebuild: {objective: autoencoder, corpus: ptb, encoder: reader, feed_vector: true, sampled_softmax: 500}
  vae: {objective: sentence_vae, corpus: ptb, encoder: reader, dropout: 0.2, sampled_softmax: 1500, right_to_left: true}
train:
  precision: fastest
stages:
  pretrain: {tasks: rebuild, train: {epochs: 2}}
  variational: {tasks: vae, train: {epochs: 12, weight_decay: 0.25}}
