"""TensorBoard's files.

`SummaryWriter` would not do: its background thread hides a full disk from the job, it cannot sync
before a checkpoint, and it names files by the clock, on which a resumed job's node may be behind.
"""

import json
import os
import time
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard.summary import custom_scalars, hparams

from dhsl_dist.storage.atomic import write_text

EVENTS = "events.out.tfevents"
PROJECTOR = """embeddings {
  tensor_name: "items"
  tensor_path: "items.tsv"
  metadata_path: "item_ids.tsv"
}
"""


class Board:
    """One attempt's events. They replace what earlier attempts logged from `first_step` on."""

    def __init__(self, folder: Path, first_step: int) -> None:
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob(f"{EVENTS}.{'[0-9]' * 6}") if not first_step else ():
            earlier.unlink()
        # TensorBoard reads files in the order of their names, and nodes' clocks may differ.
        attempt = len(list(folder.glob(f"{EVENTS}.*")))
        self._folder, self._file = folder, (folder / f"{EVENTS}.{attempt:06d}").open("ab")
        self._records = RecordWriter(self._file)
        self._write(file_version="brain.Event:2")
        self._write(step=first_step, session_log=SessionLog(status=SessionLog.START))

    def scalars(self, step: int, metrics: dict[str, float]) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in metrics.items()]
        self._write(step=step, summary=Summary(value=values))

    def charts(self, sections: dict[str, dict[str, list[str]]]) -> None:
        """For the Custom Scalars tab: titled charts, each of the tags that match its patterns."""
        layout = {
            section: {title: ["Multiline", patterns] for title, patterns in charts.items()}
            for section, charts in sections.items()
        }
        self._write(summary=custom_scalars(layout))

    def results(self, step: int, settings: dict[str, Any], metrics: dict[str, float]) -> None:
        simple = {k: v if isinstance(v, int | float | str) else str(v) for k, v in settings.items()}
        # Without the first, a description of the experiment, TensorBoard derives its own, and
        # that puts the settings in which runs differ first.
        for summary in hparams(simple, metrics)[1:]:
            self._write(step=step, summary=summary)
        self.scalars(step, metrics)

    def projector(self, vectors: Tensor, ids: list[str]) -> None:
        rows = ("\t".join(f"{number:.5g}" for number in row) for row in vectors.tolist())
        labels = (json.dumps(label, ensure_ascii=False)[1:-1] for label in ids)  # no quoting here
        write_text(self._folder / "items.tsv", "".join(f"{row}\n" for row in rows))
        write_text(self._folder / "item_ids.tsv", "".join(f"{label}\n" for label in labels))
        write_text(self._folder / "projector_config.pbtxt", PROJECTOR)

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _write(self, **fields: Any) -> None:
        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._file.flush()
