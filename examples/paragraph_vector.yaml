# PV-DBOW on IMDB's 75,000 training reviews. No test review is trained on; `seqloom probe` infers them all.
name: paragraph-vector
corpora:
  imdb:
    train: ["${SEQLOOM_DATA}/imdb/train.jsonl.gz", "${SEQLOOM_DATA}/imdb/unsup.jsonl.gz"]
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}  # a few hundred reviews occur in both
tasks:
  documents: {objective: paragraph_vector, corpus: imdb}
train:
  epochs: 20
