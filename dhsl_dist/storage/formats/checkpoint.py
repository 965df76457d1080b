"""A checkpoint. A migration changes two fields.

- `progress` holds the fields of `Progress`.
- `tensors` maps each tensor's name in today's code to its name in the files. Rename tensors with
  `rename_keys`. Map a new tensor to None, and it keeps the value that it was created with.
"""

from dhsl_dist.storage.formats import Format

CHECKPOINT = Format(
    "dhsl-dist checkpoint",
    "checkpoint.json",
    files=("checkpoint.json", "rank-*.safetensors"),
    migrations=(),
)
