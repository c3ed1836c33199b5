# The task of translate.yaml on two Ray Train workers, with an autoencoder that shares its English encoder.
name: translate-autoencoder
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
parts:
  english: {kind: lstm, bidirectional: true, embedding_table: joint}
  german: {kind: lstm, attention: true, embedding_table: joint}
  rebuilder: {kind: lstm, embedding_table: joint}
tasks:
  translate: {objective: seq2seq, corpus: m30k, source: en, target: de, encoder: english, decoder: german}
  rebuild: {objective: autoencoder, corpus: m30k, source: en, encoder: english, decoder: rebuilder, alpha: 0.1}
train:
  workers: 2
