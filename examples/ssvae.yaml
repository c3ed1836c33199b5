name: ssvae
corpora:
  news:
    train: ["${SEQLOOM_DATA}/ag_news/train.jsonl.gz", "${SEQLOOM_DATA}/ag_news/train_extra_lowercased.jsonl.gz"]
    valid: 0.03
    test: ${SEQLOOM_DATA}/ag_news/test.jsonl.gz
tasks:
  topic: {objective: ssvae, corpus: news, labels: 1000, width: 128, sampled_softmax: 300}
train:
  epochs: 3
  precision: fastest
