# Many to many: German to English, with an autoencoder and a half-sentence skip-thought task in each language.
name: translate-unsupervised
corpora:
  m30k:
    train:
      de: ${SEQLOOM_DATA}/multi30k/train.de.gz
      en: ${SEQLOOM_DATA}/multi30k/train.en.gz
    valid:
      de: ${SEQLOOM_DATA}/multi30k/val.de.gz
      en: ${SEQLOOM_DATA}/multi30k/val.en.gz
    test:
      de: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.de.gz
      en: ${SEQLOOM_DATA}/multi30k/test_2016_flickr.en.gz
  # Other descriptions of the training images, which are not translations of each other.
  more-german: {train: "${SEQLOOM_DATA}/multi30k_descriptions/train.?.de.gz", valid: 0.005}
  more-english: {train: "${SEQLOOM_DATA}/multi30k_descriptions/train.?.en.gz", valid: 0.005}
vocabs:
  default: {size: 4000}
parts:
  from-german: &encoder {kind: lstm, width: 128, dropout: 0.2, bidirectional: true, embedding_table: joint}
  from-english: *encoder
  to-english: &decoder {kind: lstm, width: 128, dropout: 0.2, attention: true, embedding_table: joint}
  to-german: *decoder
tasks:
  translate: {objective: seq2seq, corpus: m30k, source: de, target: en, encoder: from-german, decoder: to-english}
  rebuild-de: {objective: autoencoder, corpus: more-german, encoder: from-german, decoder: to-german, alpha: 0.05}
  rebuild-en: {objective: autoencoder, corpus: more-english, encoder: from-english, decoder: to-english, alpha: 0.05}
  finish-de: {objective: half_skip_thought, corpus: more-german, encoder: from-german, decoder: to-german, alpha: 0.05}
  finish-en: {objective: half_skip_thought, corpus: more-english, encoder: from-english, decoder: to-english,
              alpha: 0.05}
train:
  updates: 1500
  validate_every: 750
