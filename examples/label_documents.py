"""Embed and label each paragraph of a folder of documents, and pay only for the paragraphs that change.

    pip install openai onnxruntime "tokenizers>=1" huggingface_hub
    OPENAI_API_KEY=... python examples/label_documents.py FOLDER paragraphs.jsonl

The embeddings come from all-MiniLM-L6-v2, a 90 MB download that runs on this machine. The labels come from
any service with OpenAI's API: `OPENAI_BASE_URL` and `LABEL_MODEL` choose it.
"""

import functools
import os
import re
import sys

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from openai import OpenAI
from tokenizers import Tokenizer

import cachemgr_client as cm

if len(sys.argv) != 3:
    sys.exit(__doc__)

TOKENIZER = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
WEIGHTS = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
LABEL_MODEL = os.environ.get("LABEL_MODEL", "gpt-4o-mini")
PROMPT = "Give the topic of this paragraph in one word."

client = OpenAI(max_retries=0)


def paragraphs(path):
    texts = [" ".join(part.split()) for part in re.split(r"\n\s*\n", path.read_text(encoding="utf-8-sig"))]
    return [{"file": path.name, "number": n, "text": text} for n, text in enumerate(filter(None, texts), 1)]


@functools.cache
def model():
    return Tokenizer.from_file(TOKENIZER).compile(), onnxruntime.InferenceSession(WEIGHTS)


@cm.op(batch=32)
def embed(texts):
    """The mean of each text's token vectors, at length 1."""
    sys.stderr.write(f"embedding {len(texts)}\n")
    tokenizer, session = model()
    encoded = tokenizer.encode_batch(texts)
    ids = np.array([each.ids for each in encoded], dtype=np.int64)
    mask = np.array([each.attention_mask for each in encoded], dtype=np.int64)
    tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})[0]
    sums = (tokens * mask[:, :, None]).sum(axis=1)
    return (sums / np.linalg.norm(sums, axis=1, keepdims=True)).round(6).tolist()


@cm.op(keep=True, concurrency=8, rate="500/min", retries=5, timeout="60s")
def label(text):
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": text}]
    return client.chat.completions.create(model=LABEL_MODEL, messages=messages).choices[0].message.content


# Only `text` is in each step's key, so a paragraph that moves, even to another file, costs nothing.
(
    cm.read_files(sys.argv[1])
    .flat_map(paragraphs)
    .with_field("vector", embed, on="text")
    .with_field("label", label, on="text")
    .write_jsonl(sys.argv[2])
)
print(cm.last_report(), file=sys.stderr)
