"""Speed and memory, beside the peers. See `python -m tools.bench --help`."""
