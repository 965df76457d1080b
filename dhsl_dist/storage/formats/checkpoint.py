"""A checkpoint. A migration changes two fields.

- `progress` holds the fields of `Progress`.
- `tensors` maps each tensor's name in today's code to its name in the files. Rename tensors with
  `rename_keys`. Map a new tensor to None, and it keeps the value that it was created with.
"""

from dhsl_dist.storage.formats import Fields, Format, rename_keys


def _add_start_value(fields: Fields) -> None:
    progress = fields["progress"]
    rename_keys(progress, "judged_step", "validated_step")
    progress["start_value"] = progress["best_value"] if progress["best_step"] == 0 else None


CHECKPOINT = Format(
    "dhsl-dist checkpoint",
    "checkpoint.json",
    files=("checkpoint.json", "rank-*.safetensors"),
    migrations=(_add_start_value,),
)
