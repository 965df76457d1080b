"""The process group, who owns which rows, and randomness that ignores the rank."""
