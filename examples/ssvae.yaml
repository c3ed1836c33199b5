# AG News topics from 1,000 labels, with the other 41,000 items unlabelled.
# `tasks.topic.conditioning=input` and `=plain` change the decoder. docs/results.md has the classifier alone.
name: ssvae
corpora:
  news:
    train: ["${SEQLOOM_DATA}/ag_news/train.jsonl.gz", "${SEQLOOM_DATA}/ag_news/train_extra_lowercased.jsonl.gz"]
    valid: 0.03
    test: ${SEQLOOM_DATA}/ag_news/test.jsonl.gz
vocabs:
  default: {kind: word, size: 16000, min_count: 2, lowercase: true, split_punctuation: true}
tasks:
  topic: {objective: ssvae, corpus: news, labels: 1000, width: 128, sampled_softmax: 300}
train:
  epochs: 2
  precision: fastest
