# Many to one: German-to-English translation and image captioning share the English decoder.
name: translate-caption
corpora:
  # Both corpora describe photographs from Flickr. Neither may train on one that the other holds out.
  m30k:
    train:
      de: ${SEQLOOM_DATA}/multi30k/train.de.gz
      en: ${SEQLOOM_DATA}/multi30k/train.en.gz
      image: ${SEQLOOM_DATA}/multi30k/train.image_ids.gz
    valid:
      de: ${SEQLOOM_DATA}/multi30k/val.de.gz
      en: ${SEQLOOM_DATA}/multi30k/val.en.gz
    test:
      de: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.de.gz
      en: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.en.gz
    exclude:
      column: image
      pattern: '^\d+'
      files:
        - ${SEQLOOM_DATA}/flickr8k/dev.jsonl.gz
        - ${SEQLOOM_DATA}/flickr8k/test.jsonl.gz
  flickr:
    train: ${SEQLOOM_DATA}/flickr8k/train.jsonl.gz
    valid: ${SEQLOOM_DATA}/flickr8k/dev.jsonl.gz
    test: ${SEQLOOM_DATA}/flickr8k/test.jsonl.gz
    images:
      image: ${SEQLOOM_DATA}/flickr8k/images.tar
    exclude:
      column: image
      pattern: '^\d+'
      files:
        - ${SEQLOOM_DATA}/multi30k/val.image_ids.gz
        - ${SEQLOOM_DATA}/multi30k/test_2016_flickr.image_ids.gz
vocabs:
  default: {size: 4000}
parts:
  german: {kind: lstm, width: 128, dropout: 0.2, bidirectional: true, embedding_table: joint}
  photos: {kind: conv, width: 128}
  english: {kind: lstm, width: 128, dropout: 0.2, attention: true, embedding_table: joint}
tasks:
  translate: {objective: seq2seq, corpus: m30k, source: de, target: en, encoder: german, decoder: english}
  caption: {objective: seq2seq, corpus: flickr, source: image, target: text, encoder: photos, decoder: english,
            batch: {examples: 32}, alpha: 1.5}
train:
  updates: 1500
  validate_every: 750
