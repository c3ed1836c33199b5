# One Transformer language model of three weighted domains. Packed batches all hold as many tokens, so the alphas
# are also the shares of the tokens.
name: domains
corpora:
  news:
    train: ${SEQLOOM_DATA}/ag_news/train.jsonl.gz
    valid: 0.02
    test: ${SEQLOOM_DATA}/ag_news/test.jsonl.gz
  captions:
    train: ${SEQLOOM_DATA}/multi30k/train.en.gz
    valid: ${SEQLOOM_DATA}/multi30k/val.en.gz
    test: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.en.gz
  reviews:
    train: ${SEQLOOM_DATA}/sst5/train.jsonl.gz
    valid: ${SEQLOOM_DATA}/sst5/dev.jsonl.gz
    test: ${SEQLOOM_DATA}/sst5/test.jsonl.gz
vocabs:
  default: {size: 4000, lowercase: true}
parts:
  model: {kind: transformer, width: 128, layers: 2, dropout: 0.1}
tasks:
  news: {objective: language_model, corpus: news, decoder: model, pack: true, alpha: 0.5}
  captions: {objective: language_model, corpus: captions, decoder: model, pack: true, alpha: 0.25}
  reviews: {objective: language_model, corpus: reviews, decoder: model, pack: true, alpha: 0.25}
train:
  total_updates: 1200
  validate_every: 150
  gradient_cosines: 25
