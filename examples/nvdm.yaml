# NVDM on 20 Newsgroups as the paper has it: bags of 2,000 words, and 50 latent dimensions.
# `tasks.topics.variant=gsm` and `=prodlda` change the decoder.
name: nvdm
corpora:
  news:
    train: ${SEQLOOM_DATA}/20news_bow/train.jsonl.gz
    valid: 0.05
    test: ${SEQLOOM_DATA}/20news_bow/test.jsonl.gz
vocabs:
  default: {words: "${SEQLOOM_DATA}/20news_bow/vocab.txt.gz"}
tasks:
  topics: {objective: nvdm, corpus: news}
train:
  epochs: 200
  weight_decay: 0.05
