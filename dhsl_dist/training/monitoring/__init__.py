"""What a run shows of itself: the terminal, steps.jsonl and TensorBoard."""
