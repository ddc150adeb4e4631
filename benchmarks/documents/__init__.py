"""Document retrieval, beside dense search, BM25, fixed fusion and LlamaIndex."""
