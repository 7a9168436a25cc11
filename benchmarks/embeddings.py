"""Sentence embeddings from all-MiniLM-L6-v2. It needs onnxruntime, tokenizers and huggingface_hub."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np

_MODEL = "Xenova/all-MiniLM-L6-v2"
_WIDTH = 384
_BATCH_SIZE = 64


def _compute_embeddings(sentences):
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(_MODEL, "tokenizer.json")).compile()
    session = onnxruntime.InferenceSession(hf_hub_download(_MODEL, "onnx/model.onnx"))
    vectors = np.empty((len(sentences), _WIDTH), np.float32)
    by_length = np.argsort([len(sentence) for sentence in sentences], kind="stable")
    for rows in np.array_split(by_length, len(sentences) // _BATCH_SIZE + 1):
        encoded = tokenizer.encode_batch([sentences[row] for row in rows])
        mask = np.array([encoding.attention_mask for encoding in encoded], np.int64)
        mask = mask[:, : mask.sum(axis=1).max()]  # The tokenizer pads every sentence to 128 tokens.
        ids = np.array([encoding.ids for encoding in encoded], np.int64)[:, : mask.shape[1]]
        tokens = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})[0]
        vectors[rows] = (tokens * mask[:, :, None]).sum(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def embed_sentences(sentences):
    """Return each sentence's mean token vector, normalized. Results are cached in the temporary directory."""
    digest = hashlib.sha256("\n".join(sentences).encode()).hexdigest()[:16]
    path = Path(tempfile.gettempdir()) / f"svmd-embeddings-{digest}.npy"
    if not path.exists():
        np.save(path, _compute_embeddings(sentences))
    return np.load(path)
