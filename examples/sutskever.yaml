# Sutskever et al. (2014) in small: no attention, so the encoder's last state is all that the decoder sees.
# With and without reversal: seqloom sweep examples/sutskever.yaml parts.english.reverse=false,true
name: sutskever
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
vocabs:
  default: {size: 4000}
parts:
  english: {kind: lstm, dropout: 0.2, reverse: true}
  german: {kind: lstm, dropout: 0.2}
tasks:
  translate: {objective: seq2seq, corpus: m30k, source: en, target: de, encoder: english, decoder: german}
train:
  epochs: 5
  validate_every: 1000
