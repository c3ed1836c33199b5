# One to many, as in Dong et al. (2015): one English encoder, and a decoder each for German, French and Czech.
name: multilingual
corpora:
  m30k:
    train:
      en: ${SEQLOOM_DATA}/multi30k/train.en.gz
      de: ${SEQLOOM_DATA}/multi30k/train.de.gz
      fr: ${SEQLOOM_DATA}/multi30k/train.fr.gz
      cs: ${SEQLOOM_DATA}/multi30k/train.cs.gz
    valid:
      en: ${SEQLOOM_DATA}/multi30k/val.en.gz
      de: ${SEQLOOM_DATA}/multi30k/val.de.gz
      fr: ${SEQLOOM_DATA}/multi30k/val.fr.gz
      cs: ${SEQLOOM_DATA}/multi30k/val.cs.gz
    test:
      en: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.en.gz
      de: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.de.gz
      fr: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.fr.gz
      cs: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.cs.gz
vocabs:
  en: {size: 3000}
  de: {size: 3000}
  fr: {size: 3000}
  cs: {size: 3000}
parts:
  english: {kind: lstm, vocab: en, width: 128, dropout: 0.2, bidirectional: true}
  german: {kind: lstm, vocab: de, width: 128, dropout: 0.2, attention: true}
  french: {kind: lstm, vocab: fr, width: 128, dropout: 0.2, attention: true}
  czech: {kind: lstm, vocab: cs, width: 128, dropout: 0.2, attention: true}
tasks:
  de: {objective: seq2seq, corpus: m30k, source: en, target: de, encoder: english, decoder: german}
  fr: {objective: seq2seq, corpus: m30k, source: en, target: fr, encoder: english, decoder: french}
  cs: {objective: seq2seq, corpus: m30k, source: en, target: cs, encoder: english, decoder: czech}
train:
  updates: 1200
  validate_every: 600
