"""The fura model: a sine network over Gegenbauer embeddings, with shared weights."""
