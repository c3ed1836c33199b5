# PV-DM with attention over the context, on IMDB's 25,000 labelled training reviews. Its control is the plain mean:
#   seqloom sweep paragraph_attention.yaml tasks.documents.variant=dm_mean,dm_attention tasks.documents.window=5,20
name: paragraph-attention
corpora:
  imdb:
    train: ${SEQLOOM_DATA}/imdb/train.jsonl.gz
    valid: 0.02
    exclude: {files: "${SEQLOOM_DATA}/imdb/test.jsonl.gz"}
tasks:
  documents: {objective: paragraph_vector, corpus: imdb, variant: dm_attention, window: 5, subsample: 0.0001,
              inference_epochs: 10}
train:
  epochs: 10
