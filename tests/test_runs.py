"""Signals, full disks, damage and second trainers, on a task that compiles at once."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import optax
import pytest
import tifffile
from conftest import STORED
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_step import LINE

from benchmarks.kills import figures
from siamjax.checkpoints import Run
from siamjax.errors import InputError
from siamjax.training.loop import fit

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")

LOSSES = {3: 0.5, 6: 0.2, 9: 0.9}


@pytest.fixture(scope="module", autouse=True)
def no_curves():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("siamjax.training.history.draw_curves", lambda *_: None)
        yield


def train(folder, events=None, *, steps=9):
    """`events` has what to do before a step."""

    def feed(done):
        (events or {}).pop(done + 1, lambda: None)()
        return 3.0

    def validate(_, step):
        return {"val_loss": LOSSES[step], "val_other": np.nan if step == 6 else 1.0}

    options = {"seed": 0, "validate_every": 3, "batch_size": 2, "accumulate": 2, "average": 0.5}
    optimizer = optax.adam(optax.linear_schedule(0.1, 0, 9))
    fit(LINE, feed, optimizer, Run(folder), validate, steps=steps, progress=False, **options)


def outcome(folder):
    """The checksums stand for the weights and the optimiser's state."""
    run = Run(folder)
    sums = {name: run.rows()[step]["checksums"] for name, step in run.steps().items()}
    return run.steps(), sums, figures(folder)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("unbroken"))
    return outcome(folder)


def test_a_score_that_is_nan_is_left_out(unbroken):
    assert unbroken[0] == {"best": 6, "latest": 9}
    assert ["val_other" in row for row in unbroken[2]] == [True, False, True]


def test_ctrl_c_and_sigterm_save_and_change_nothing(tmp_path, unbroken):
    handlers = [signal.signal(signal.SIGINT, signal.default_int_handler)]
    try:
        with pytest.raises(KeyboardInterrupt):
            train(tmp_path, {2: lambda: signal.raise_signal(signal.SIGINT)})
        assert Run(tmp_path).steps() == {"best": 2, "latest": 2}
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # As in the worker of `annotate`
        events = {4: lambda: signal.raise_signal(signal.SIGINT)}
        events[7] = lambda: [signal.raise_signal(signal.SIGTERM) for _ in range(2)]
        with pytest.raises(SystemExit) as stop:
            train(tmp_path, events)
    finally:
        signal.signal(signal.SIGINT, *handlers)
    assert stop.value.code == 143 and Run(tmp_path).steps() == {"best": 6, "latest": 7}
    with ThreadPoolExecutor(1) as pool:  # No handler can be set off the main thread.
        pool.submit(train, tmp_path).result()
    assert outcome(tmp_path) == unbroken


@pytest.mark.parametrize("room", [0, 700])
def test_a_full_disk_costs_no_checkpoint(tmp_path, unbroken, room, caplog):
    """No file may grow past `room` bytes. With 700, the logs fit and Orbax fails."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    events = {8: lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))}
    try:
        with pytest.raises(InputError, match=r"Step 9 could not be saved.*step 6 is intact"):
            train(tmp_path, events)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {"3", "6"}
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    assert len(Run(tmp_path).metrics()) == (3 if room else 2)
    train(tmp_path)
    assert outcome(tmp_path) == unbroken


def test_no_save_is_begun_without_room_for_it(tmp_path, monkeypatch):
    run, parts = Run(tmp_path), {"weights": {"w": np.ones(9, np.float32)}}
    run.save(1, parts, loss=1.0)
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(total=10**9, free=5000))
    with pytest.raises(OSError, match="No space"):
        run.save(2, parts, loss=0.0)
    assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["1"]


def scalars(reader, name):
    return {event.step: event.value for event in reader.Reload().Scalars(name)}


@pytest.mark.parametrize("pattern", ["training/**/d/*", "metrics/metrics"])
def test_damage_to_the_latest_and_best_checkpoint_is_made_good(tmp_path, unbroken, pattern):
    train(tmp_path, steps=6)
    watching = EventAccumulator(str(tmp_path / "tensorboard"))
    assert scalars(watching, "val_loss") == pytest.approx({3: 0.5, 6: 0.2})
    for path in (tmp_path / "checkpoints/6").glob(pattern):
        path.write_bytes(path.read_bytes()[:20])
    with next((tmp_path / "tensorboard").iterdir()).open("ab") as events:
        events.write(b"cut off")
    train(tmp_path)
    assert outcome(tmp_path) == unbroken
    assert (tmp_path / "checkpoints/damaged-6").is_dir()
    losses = {row["step"]: row["loss"] for row in figures(tmp_path)}
    for reader in (watching, EventAccumulator(str(tmp_path / "tensorboard"))):
        assert scalars(reader, "loss") == pytest.approx(losses)
        assert len(reader.Scalars("loss")) == 3


def test_one_changed_byte_is_noticed_and_the_best_before_it_serves(tmp_path, caplog):
    run, rng = Run(tmp_path / "a?b#c%20|d"), np.random.default_rng(0)
    parts = {step: {"weights": {"w": rng.random(9999, np.float32)}} for step in (1, 2, 3, 4)}
    for step, loss in {1: 0.3, 2: 0.5, 3: 0.6, 4: 0.1}.items():
        run.save(step, parts[step], loss=loss)
    assert run.saved() == [1, 3, 4]
    path = max(run.path.glob("checkpoints/4/weights/**/d/*"), key=lambda p: p.stat().st_size)
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    for which, step in {"best": 1, "latest": 3}.items():
        found = run.open(which, parts[4])[1]
        np.testing.assert_array_equal(found["weights"]["w"], parts[step]["weights"]["w"])
    assert "step 4 is damaged" in caplog.text


def test_a_second_trainer_is_refused(stored_run, refused):
    run, words = stored_run("classes")
    record = (run / "run.json").read_bytes()
    with Run(run).locked():
        assert "Another `train`" in refused(*words, "--config.train.steps=410")
    assert (run / "run.json").read_bytes() == record


def test_other_data_is_refused_with_the_difference(run, movie, tmp_path, refused, stored_run):
    def message(images, labels):
        for name, array in {"images": images, "labels": labels}.items():
            tifffile.imwrite(tmp_path / f"{name}.tif", array, photometric="minisblack")
        data = f"--images={tmp_path}/images.tif", f"--labels={tmp_path}/labels.tif"
        return refused("train", f"--workdir={run}", *data)

    images, labels = (array.copy() for array in movie)
    labels[2, 0, 0] ^= 255
    assert ": the labels differ in frame(s) 2." in message(images, labels)
    images[3, 0, 0] ^= 1
    assert ": the images differ in frame(s) 3." in message(images, movie[1])
    assert "had 5 frame(s), and these are 10" in message(*(np.tile(x, (2, 1, 1)) for x in movie))
    early, words = stored_run("classes")
    assert "images" not in json.loads((early / "run.json").read_bytes())["data"]
    assert "their pixels" in refused(*words, f"--images={STORED}/ids.tif")
