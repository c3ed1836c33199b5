"""Tokenise with Hugging Face datasets. This runs in the peer's environment: CORPUS TOKENIZER CACHE lists|arrays."""

import json
import sys

import numpy as np
from datasets import disable_progress_bars, load_dataset
from tokenizers import Tokenizer

corpus, definition, cache, form = sys.argv[1:]
tokenizer = Tokenizer.from_file(definition).compile()


def tokenise(texts: list[str]) -> dict[str, list]:
    encodings = tokenizer.encode_batch(texts, add_special_tokens=False)
    if form == "arrays":
        return {"ids": [np.from_dlpack(encoding.ids_dlpack).astype(np.uint16) for encoding in encodings]}
    return {"ids": [encoding.ids for encoding in encodings]}


disable_progress_bars()
rows = load_dataset("json", data_files=corpus, split="train", cache_dir=cache)
rows = rows.map(tokenise, batched=True, num_proc=2, input_columns="text", remove_columns=rows.column_names)
print(json.dumps([file["filename"] for file in rows.cache_files]))
