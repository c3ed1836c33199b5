# IMDB sentiment from 2,500 labels at the size of Xu et al. (2017), who report 10.3% error. It needs a GPU.
name: ssvae-imdb
corpora:
  reviews:
    train: ${SEQLOOM_DATA}/imdb/train.jsonl.gz
    valid: 0.05
    test: ${SEQLOOM_DATA}/imdb/test.jsonl.gz
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}  # a few hundred reviews occur in both
  more:
    train: ${SEQLOOM_DATA}/imdb/unsup.jsonl.gz
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}
vocabs:
  default: {kind: word, size: 20000, lowercase: true, split_punctuation: true}
tasks:
  sentiment: {objective: ssvae, corpus: reviews, unlabelled: more, labels: 2500, width: 512, embedding_width: 300,
              dropout: 0.5, latent: 50, keep: 0.8, anneal: sigmoid, classification_weight: 5, batch: {examples: 96}}
train:
  epochs: 20
  micro_batch_tokens: 65536
