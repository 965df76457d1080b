"""An exported model. A migration changes the fields of its model.json, and may read `folder`."""

from dhsl_dist.storage.formats import Fields, Format
from dhsl_dist.storage.formats.run import RUN

USER_ENCODER = "user_encoder.safetensors"


def _name_weights_and_keep_data_settings(fields: Fields) -> None:
    """Version 1 had no checksums, bare rows of weights, and its data settings only in its run."""
    head = fields["head"]
    rows = head["weights"]
    middle = (4 + len(rows[0])) // 2
    columns = {
        "dot": slice(1),
        "constant": slice(1, 2),
        "profile_dots": slice(2, 4),
        "item_degrees": slice(4, middle),
        "user_degrees": slice(middle, None),
    }
    head["weights"] = {name: [row[part] for row in rows] for name, part in columns.items()}
    head["auxiliary"], fields["files"] = head.pop("signals"), None
    head["kind"], fields["clock"], fields["user_encoder"] = "linear", None, None

    run = fields["folder"].parent
    settings: Fields = {}
    if fields["folder"].name == "model" and RUN.is_in(run):
        for key, value in RUN.read_unmigrated(run)["data"].items():
            match key.split(".", 2):
                case ["data", "rename" | "columns" as group, name]:
                    settings.setdefault(group, {})[name] = value
                case ["data", name]:
                    settings[name] = value
    fields["data_settings"] = settings


MODEL = Format(
    "dhsl-dist model",
    "model.json",
    files=(
        "model.json",
        USER_ENCODER,
        *(f"{side}/part-{'[0-9]' * 5}.parquet" for side in ("users", "items")),
    ),
    migrations=(_name_weights_and_keep_data_settings,),
)
