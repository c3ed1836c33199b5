# Skip-Thought on public-domain novels. Two authors are held out.
name: skip-thought
corpora:
  books:
    format: prose
    train: ["${SEQLOOM_DATA}/books/[a-r]*", "${SEQLOOM_DATA}/books/st*", "${SEQLOOM_DATA}/books/twain*"]
    valid: ${SEQLOOM_DATA}/books/shelley*
    test: ${SEQLOOM_DATA}/books/wells*
tasks:
  thoughts: {objective: skip_thought, corpus: books, variant: bi, width: 256, embedding_width: 128, dropout: 0,
             sampled_softmax: 300, max_tokens: 40}
train:
  epochs: 1.5
  validate_every: 3000
