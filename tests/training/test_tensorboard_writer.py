import threading

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.summary.writer.event_file_writer import _AsyncWriter

from noisyprompt.training.tensorboard_writer import TensorBoardWriter


def read_scalars(run_directory):
    events = EventAccumulator(str(run_directory / "tensorboard")).Reload()
    return {tag: [(event.step, event.value) for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def test_resumed_writer_replaces_later_epochs(tmp_path):
    initial_threads = set(threading.enumerate())
    killed_writer = TensorBoardWriter(tmp_path, 0)
    for epoch in (1, 2, 3):
        killed_writer.add_scalars("train", {"loss": epoch / 2, "epoch": epoch, "experts": {}}, epoch)
    # Event files are read in the order of their names, which start with the time in whole seconds.
    (event_file,) = (tmp_path / "tensorboard").iterdir()
    event_file.rename(event_file.with_name("events.out.tfevents.0"))
    resumed_writer = TensorBoardWriter(tmp_path, 1)
    resumed_writer.add_scalars("train", {"loss": 7}, 2)
    assert read_scalars(tmp_path) == {"train/loss": [(1, 0.5), (2, 7)]}
    killed_writer.close()
    resumed_writer.close()
    assert set(threading.enumerate()) <= initial_threads


@pytest.mark.timeout(60)
def test_close_does_not_block_after_interrupted_write(tmp_path, monkeypatch):
    def interrupt_put(writer, record):
        """Leave the queue with a task that no thread will finish, as an interrupt inside `Queue` can."""
        writer._byte_queue.unfinished_tasks += 1
        raise KeyboardInterrupt

    writer = TensorBoardWriter(tmp_path, 0)
    writer.add_scalars("train", {"loss": 0.5}, 1)
    monkeypatch.setattr(_AsyncWriter, "write", interrupt_put)
    with pytest.raises(KeyboardInterrupt):
        writer.add_scalars("train", {"loss": 0.25}, 2)
    writer.close()
    assert read_scalars(tmp_path) == {"train/loss": [(1, 0.5)]}
