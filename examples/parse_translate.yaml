# One to many: constituency parsing and English-to-German translation share the English encoder.
# Does translation help the parser? seqloom sweep examples/parse_translate.yaml tasks.translate.alpha=0,0.1,1 --seeds 3
name: parse-translate
corpora:
  wsj:
    train: ${SEQLOOM_DATA}/trees_wsj_sample/train.trees.gz
    valid: ${SEQLOOM_DATA}/trees_wsj_sample/dev.trees.gz
    test: ${SEQLOOM_DATA}/trees_wsj_sample/test.trees.gz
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
  english: {size: 2000}
  german: {size: 2000}
  tags: {kind: word, min_count: 1}
parts:
  english: {kind: lstm, vocab: english, width: 128, dropout: 0.2, bidirectional: true}
  brackets: {kind: lstm, vocab: tags, width: 128, dropout: 0.2, attention: true}
  german: {kind: lstm, vocab: german, width: 128, dropout: 0.2, attention: true}
tasks:
  parse: {objective: seq2seq, corpus: wsj, target: tree, encoder: english, decoder: brackets, batch: {examples: 16}}
  translate: {objective: seq2seq, corpus: m30k, source: en, target: de, encoder: english, decoder: german,
              batch: {examples: 48}, alpha: 0.1}
train:
  epochs: 12
  learning_rate: 0.01
  validate_every: 1000
  gradient_cosines: 50
