"""A run folder. A migration changes the field `settings`, which has each by its dotted name.

Rename settings with `rename_keys`, and remove one with `pop`. Give a new setting the value that
keeps an old run's behaviour. One that no migration mentions takes its value in the run's preset.
"""

from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from dhsl_dist.nested import flatten
from dhsl_dist.storage.formats import Fields, Format
from dhsl_dist.storage.formats.dataset import VERSION_1_SETTINGS

CONSTANTS_OF_VERSION_1 = {
    "evaluation.tie": 0.01,
    "model.final_fit": 0.0,
    "model.head_fit.pairs": 4000,
    "model.head_fit.target_fraction": 0.15,
    "model.head_fit.graph_fraction": 0.04,
    "model.head_fit.hide_history": 1 / 3,
    "model.head_fit.degree_std": 0.5,
    "model.head_fit.other_std": 4.0,
    "model.head_fit.top_std": 0.3,
    "model.head_fit.scale_std": 0.1,
}


def _record_all_settings(fields: Fields) -> None:
    """Version 1 had most settings in config.yaml alone, and did not name its preset."""
    if (file := fields["config_file"]).exists():
        config: Any = OmegaConf.to_container(OmegaConf.load(file))
        mappings = {
            "data.rename": config["data"].pop("rename"),
            "data.download.files": config["data"]["download"].pop("files"),
        }
        fields["settings"] = flatten(config) | mappings | fields["settings"]
    fields["settings"] = CONSTANTS_OF_VERSION_1 | fields["settings"]
    fields["settings"] |= {f"data.{key}": value for key, value in VERSION_1_SETTINGS.items()}
    fields["preset"] = _guess_preset(fields["settings"])
    fields["shared_dataset"] = fields["dataset"] if Path(fields["dataset"]).is_absolute() else None


def _guess_preset(settings: Fields) -> str:
    on_by_default = [
        "head",
        "serve_target",
        "encoder.cosine",
        "spectral.whiten",
        "views.hide_batch",
    ]
    if sum(settings[f"model.{name}"] for name in on_by_default) >= 3:
        return "default"
    if not settings["model.contrast.beta"]:
        return "ablation_h" if settings["model.encoder.layers"] else "ablation_init"
    return "ablation_m" if settings["model.curriculum.pacing"] == "none" else "paper"


RUN = Format(
    "dhsl-dist run",
    "run.json",
    files=("run.json", "config.yaml", "steps.jsonl", "metrics.json", "tensorboard/*"),
    migrations=(_record_all_settings,),
)
