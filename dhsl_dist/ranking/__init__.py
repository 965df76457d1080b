"""From embeddings to scores and top-k lists. Evaluation and serving share it."""
