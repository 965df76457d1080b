"""A run folder. A migration changes the field `config`: config.yaml, by dotted setting name.

Rename settings with `rename_keys`, and remove one with `pop`. Give a new setting the value that
keeps an old run's behaviour. A new setting that no migration mentions takes today's default.
"""

from dhsl_dist.storage.formats import Format

RUN = Format(
    "dhsl-dist run",
    "run.json",
    files=("run.json", "config.yaml", "steps.jsonl", "metrics.json", "tensorboard/*"),
    migrations=(),
)
