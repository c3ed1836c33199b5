# As ssvae.yaml, but the classifier's LSTM, the decoder and their embeddings begin as language models.
name: ssvae-pretrained
corpora:
  news:
    train: ["${SEQLOOM_DATA}/ag_news/train.jsonl.gz", "${SEQLOOM_DATA}/ag_news/train_extra_lowercased.jsonl.gz"]
    valid: 0.03
    test: ${SEQLOOM_DATA}/ag_news/test.jsonl.gz
vocabs:
  default: {kind: word, size: 16000, min_count: 2, lowercase: true, split_punctuation: true}
parts:
  reader: {width: 128, embedding_table: words}
  encoder: {width: 128, embedding_table: words}
  writer: {width: 128, embedding_table: words}
tasks:
  read: {objective: language_model, corpus: news, decoder: reader, sampled_softmax: 300}
  write: {objective: language_model, corpus: news, decoder: writer, sampled_softmax: 300}
  topic: {objective: ssvae, corpus: news, labels: 1000, classifier: reader, encoder: encoder, decoder: writer,
          sampled_softmax: 300}
train:
  precision: fastest
stages:
  pretrain:
    tasks: [read, write]
    parts: {reader: {dropout: 0.1}, writer: {dropout: 0.1}}
    train: {epochs: 2, validate_every: 1500}
  semi_supervised:
    tasks: topic
    train: {epochs: 1.5}
