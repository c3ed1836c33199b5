# English to German on Multi30k with a small Transformer.
name: transformer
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
  english: {kind: transformer, width: 128, layers: 4, embedding_table: joint}
  german: {kind: transformer, width: 128, layers: 3, embedding_table: joint}
tasks:
  # `language` adds tokenized_bleu, the lower-cased and tokenised score that papers on this corpus report.
  translate: {objective: seq2seq, corpus: m30k, source: en, target: de, encoder: english, decoder: german,
              language: de, batch: {tokens: 1800}}
train:
  epochs: 40
  average: 10
  validate_every: 2000
