"""Parts, objectives, decoding and metrics: tensors in, tensors out.

Tensor names end in their shape. B: rows, T: time, S: source time, D: a part's width, E: embedding width,
V: vocabulary, N: real (unpadded) tokens, K: beam.
"""
