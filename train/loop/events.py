"""A run's history as TensorBoard events."""

import io
import time
from collections.abc import Sequence
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from sentinode.formats.run import EVENTS, Epoch

#: Each tag, and the field of an epoch that it shows.
_TAGS = {
    "train/loss": "train_loss",
    "train/learning_rate": "lr",
    "train/batch_size": "batch_size",
    "valid/loss": "valid_loss",
    "valid/accuracy": "valid_accuracy",
    "valid/auc": "valid_auc",
}


class EventFile:
    """The file is written afresh from the run's history, so after a kill no epoch is missing or there twice."""

    def __init__(self, folder: Path, history: Sequence[Epoch]) -> None:
        self._path = folder / EVENTS
        self._began = time.time() - (history[-1].seconds if history else 0)
        header = Event(wall_time=self._began, file_version="brain.Event:2")
        folder.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(_encoded([header, *map(self._event, history)]))

    def add(self, epoch: Epoch) -> None:
        """Append an epoch. An open TensorBoard follows a file that grows, and not one that is replaced."""
        with self._path.open("ab") as file:
            file.write(_encoded([self._event(epoch)]))

    def _event(self, epoch: Epoch) -> Event:
        event = Event(wall_time=self._began + epoch.seconds, step=epoch.epoch)
        for tag, field in _TAGS.items():
            value = getattr(epoch, field)
            if value is not None:
                event.summary.value.add(tag=tag, simple_value=value)
        return event


def _encoded(events: Sequence[Event]) -> bytes:
    content = io.BytesIO()
    writer = RecordWriter(content)
    for event in events:
        writer.write(event.SerializeToString())
    return content.getvalue()
