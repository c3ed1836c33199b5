"""gensim's side of workload B. It runs in its own environment: workload_b_peer.py CORPUS DM INFERRED VECTORS.npy"""

import json
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
from gensim.models import Doc2Vec

corpus, dm, inferred, output = sys.argv[1:]
settings = {"vector_size": 100, "window": 5, "negative": 5, "min_count": 2, "sample": 0, "epochs": 10, "workers": 2}
model = Doc2Vec(dm=int(dm), dm_mean=1, **settings)
model.build_vocab(corpus_file=corpus)
began = time.perf_counter()
model.train(corpus_file=corpus, total_examples=model.corpus_count, total_words=model.corpus_total_words, epochs=10)
seconds = {"training": time.perf_counter() - began}
np.save(output, model.dv.vectors)

with Path(corpus).open(encoding="utf-8") as file:
    documents = [line.split() for line in islice(file, int(inferred))]
began = time.perf_counter()
for words in documents:
    model.infer_vector(words)
print(json.dumps(seconds | {"inference": time.perf_counter() - began}))
