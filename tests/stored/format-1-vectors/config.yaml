name: stored
output: output
corpora:
  pairs: {train: gone.jsonl, valid: 0.3, document: page}
vocabs:
  default: {kind: word, lowercase: true, split_punctuation: true}
tasks:
  translate: {objective: seq2seq, corpus: pairs, source: en, target: de, width: 8, dropout: 0}
  think: {objective: skip_thought, corpus: pairs, source: en, variant: combined, width: 4, alpha: 0.02}
  sort: {objective: classifier, corpus: pairs, source: en, width: 4, head_width: 3, alpha: 0.2}
  paragraphs: {objective: paragraph_vector, corpus: pairs, source: en, dimensions: 12, window: 1, alpha: 0.1,
               inference_epochs: 20, variant: [dbow, dm_mean, dm_concat, dm_attention]}
train: {updates: 300, learning_rate: 0.02, select: translate.loss, log_every: 1000, validate_every: 1000, device: cpu,
        threads: 1}
tracking: {enabled: false}
