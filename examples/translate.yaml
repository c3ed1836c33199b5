# English to German on Multi30k with an attentive LSTM. docs/results.md says where to get the corpus.
name: translate
corpora:
  m30k:
    train:
      en: ${SEQLOOM_DATA}/multi30k/train.en.gz
      de: ${SEQLOOM_DATA}/multi30k/train.de.gz
    valid:
      en: ${SEQLOOM_DATA}/multi30k/val.en.gz
      de: ${SEQLOOM_DATA}/multi30k/val.de.gz
    test:
      en: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.en.gz
      de: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.de.gz
tasks:
  # With no other settings: a bidirectional LSTM encoder, an attentive LSTM decoder, and one subword table for both.
  translate: {objective: seq2seq, corpus: m30k, source: en, target: de}
