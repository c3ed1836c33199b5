name: stored
output: output
corpora:
  pairs: {train: gone.jsonl, valid: 0.3}
vocabs:
  default: {kind: word, letters_only: true}
tasks:
  translate: {objective: seq2seq, corpus: pairs, source: en, target: de, width: 8, dropout: 0}
  vae: {objective: sentence_vae, corpus: pairs, source: en, width: 4, latent: 2, right_to_left: true, alpha: 0.1}
  inputless: {objective: sentence_vae, corpus: pairs, source: en, width: 2, latent: 2, keep: 0, alpha: 0.05}
  gaussian: {objective: nvdm, corpus: pairs, source: en, width: 4, layers: 2, latent: 2, alpha: 0.1}
  gsm: {objective: nvdm, corpus: pairs, source: en, width: 4, latent: 2, variant: gsm, alpha: 0.1}
  prodlda: {objective: nvdm, corpus: pairs, source: en, width: 4, latent: 3, variant: prodlda, alpha: 0.1}
  cell: {objective: ssvae, corpus: pairs, source: en, width: 2, latent: 2, labels: 10, alpha: 0.1}
  input: {objective: ssvae, corpus: pairs, source: en, width: 2, latent: 2, labels: 10, conditioning: input, alpha: 0.1}
train: {updates: 300, learning_rate: 0.02, select: translate.loss, log_every: 1000, validate_every: 1000, device: cpu,
        threads: 1}
tracking: {enabled: false}
