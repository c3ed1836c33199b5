# SA-LSTM on IMDB at the size of Dai and Le (2015), who report 7.24% error. It needs a GPU.
name: sa-lstm
corpora:
  text:
    train: ["${SEQLOOM_DATA}/imdb/train.jsonl.gz", "${SEQLOOM_DATA}/imdb/unsup.jsonl.gz"]
    valid: 0.005
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}  # a few hundred reviews occur in both
  reviews:
    train: ${SEQLOOM_DATA}/imdb/train.jsonl.gz
    valid: 0.15
    test: ${SEQLOOM_DATA}/imdb/test.jsonl.gz
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}
vocabs:
  default: {kind: word, size: 200000, min_count: 2, lowercase: true, split_punctuation: true}
parts:
  reader: {width: 1024, embedding_width: 512, dropout: 0.2}
tasks:
  # For LM-LSTM: tasks.rebuild.objective=language_model
  rebuild: {objective: autoencoder, corpus: text, decoder: reader, max_tokens: 400, sampled_softmax: 4000,
            batch: {examples: 128}}
  sentiment: {objective: classifier, corpus: reviews, encoder: reader, pooling: last, backprop_tokens: 400,
              head_width: 30, head_dropout: 0.5, batch: {examples: 128}}
train:
  micro_batch_tokens: 131072
stages:
  pretrain:
    tasks: rebuild
    train: {updates: 500000, learning_rate: 0.001}
  finetune:
    tasks: sentiment
    parts: {reader: {dropout: 0.8}}
    train: {epochs: 20, learning_rate: 0.001}
