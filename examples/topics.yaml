# Topics from raw posts, with every default.
name: topics
corpora:
  news: {train: "${SEQLOOM_DATA}/20news/train.jsonl.gz"}
tasks:
  topics: {objective: nvdm, corpus: news}
