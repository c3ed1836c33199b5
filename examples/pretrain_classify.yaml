# IMDB sentiment from 2,500 labels: a language model reads 75,000 reviews, and then its LSTM is fine-tuned (LM-LSTM).
# `stages.pretrain=null` trains the same classifier from scratch.
name: pretrain-classify
corpora:
  text:
    train: ["${SEQLOOM_DATA}/imdb/train.jsonl.gz", "${SEQLOOM_DATA}/imdb/unsup.jsonl.gz"]
    valid: 0.002
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}  # a few hundred reviews occur in both
  reviews:
    train: ${SEQLOOM_DATA}/imdb/train.jsonl.gz
    valid: 0.02
    test: ${SEQLOOM_DATA}/imdb/test.jsonl.gz
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}
vocabs:
  default: {kind: word, size: 16000, lowercase: true, split_punctuation: true}
parts:
  reader: {width: 256, embedding_width: 128, dropout: 0.3}
tasks:
  model: {objective: language_model, corpus: text, decoder: reader, sampled_softmax: 300, max_tokens: 191,
          batch: {tokens: 2688}}
  sentiment: {objective: classifier, corpus: reviews, encoder: reader, labels: 2500}
stages:
  pretrain:
    tasks: model
    parts: {reader: {dropout: 0}}
    train: {epochs: 1.5, validate_every: 4000}
  finetune:
    tasks: sentiment
    train: {epochs: 6, validate_every: 79}
