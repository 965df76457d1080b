"""The paper's experiments. docs/paper.md explains them; `python -m tools.paper` runs them."""
