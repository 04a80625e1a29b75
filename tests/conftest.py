import os
import shutil
import tempfile
from pathlib import Path

import hypothesis
import jax
import pytest
import tifffile

import siamjax
from siamjax.cli import main
from siamjax.synthetic import cell_sheet, loose_cells

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")

STORED = Path(__file__).parent / "stored/format-1"
TINY = {
    "model.widths": (8, 12),
    "optimizer.learning_rate": 0.04,
    "train.steps": 60,
    "train.validate_every": 20,
    "train.patch_size": 32,
    "data.val_frames": (4,),
    "predict.tta": False,
}


def pytest_configure(config):
    """Tests and their child processes share a new compilation cache, never the user's."""
    if hasattr(config, "workerinput"):  # A worker of pytest-xdist inherits the variables.
        return
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    settings = {
        "jax_compilation_cache_dir": folder.name,
        "jax_compilation_cache_max_size": 2**30,  # With a limit, JAX locks the folder.
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }
    for name, value in settings.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("SIAMJAX_DATA"):
        pytest.skip("SIAMJAX_DATA does not name a folder of real data")
    return Path(os.environ["SIAMJAX_DATA"])


@pytest.fixture(scope="session")
def tiny_config():
    """Makes the `membranes` preset at a size that trains in seconds."""

    def make(changes=()):
        config = siamjax.load_config("membranes")
        config.update_from_flattened_dict(TINY | dict(changes))
        return config

    return make


@pytest.fixture(scope="session")
def movie():
    return cell_sheet(frames=5, size=64, diameter=20)


@pytest.fixture(scope="session")
def files(movie, tmp_path_factory):
    folder = tmp_path_factory.mktemp("données [1]")
    for name, array in zip(("images", "labels"), movie, strict=True):
        tifffile.imwrite(folder / f"{name}.tif", array, photometric="minisblack")
    return folder / "images.tif", folder / "labels.tif"


@pytest.fixture(scope="session")
def run(files, tmp_path_factory):
    """A finished run, made by the command. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("run")
    overrides = [f"--config.{key}={value}" for key, value in TINY.items()]
    data = [f"--images={files[0]}", f"--labels={files[1]}"]
    assert main(["--config=membranes", *data, f"--workdir={folder}", *overrides]) == 0
    return folder


@pytest.fixture(scope="session")
def model(run):
    return siamjax.load(run)


@pytest.fixture(scope="session")
def tracer_run(tmp_path_factory):
    """Trained from a Cell Tracking Challenge layout in which half the cells are outlined."""
    root = tmp_path_factory.mktemp("cells")
    for folder in ("01", "01_GT/SEG"):
        (root / folder).mkdir(parents=True)
    for index in range(3):
        image, ids = loose_cells(count=20, seed=index)
        tifffile.imwrite(root / f"01/t{index:03d}.tif", image)
        if index:
            tifffile.imwrite(root / f"01_GT/SEG/man_seg{index:03d}.tif", ids * (ids % 2))
    small = ["model.widths=(12,24,32)", "train.patch_size=48", "train.steps=900", "trace.views=4"]
    flags = [f"--config.{setting}" for setting in small]
    run = tmp_path_factory.mktemp("tracer")
    assert main(["train", "--config=tracer", f"--images={root}", f"--workdir={run}", *flags]) == 0
    return run


@pytest.fixture(scope="session")
def tracer(tracer_run):
    return siamjax.load(tracer_run)


@pytest.fixture(scope="session")
def stored_run(tmp_path_factory):
    """Unpacks a tiny run. Gives its folder, and the words that resume it."""

    def unpack(name):
        folder, ids = tmp_path_factory.mktemp(name), tifffile.imread(STORED / "ids.tif")
        shutil.unpack_archive(STORED / f"{name}.zip", folder / "run")
        labels = (ids > 0).astype("u1") * 255 if name == "classes" else ids
        tifffile.imwrite(folder / "labels.tif", labels, photometric="minisblack")
        data = f"--images={STORED}/images.tif", f"--labels={folder}/labels.tif"
        return folder / "run", ["train", *data, f"--workdir={folder}/run"]

    return unpack


@pytest.fixture
def refused(capsys):
    """Runs a command that must end in a plain message, and returns that message."""

    def call(*words):
        capsys.readouterr()
        assert main(list(map(str, words))) == 2
        out, err = capsys.readouterr()
        assert not out
        assert "Traceback" not in err
        return err.splitlines()[-1]

    return call


@pytest.fixture
def compiles():
    """A list that gains an entry for each program that XLA compiles."""
    events = []

    def listen(event, seconds, **_):
        if event.endswith("backend_compile_duration"):
            events.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    jax.jit(lambda x: x + 1)(1)
    assert events
    yield events
    jax.monitoring.unregister_event_duration_listener(listen)
