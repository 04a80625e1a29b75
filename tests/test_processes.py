"""Killed commands, four devices and two processes, each against an unbroken run on one device."""

import shutil
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
import tifffile
from conftest import STORED

import siamjax
from benchmarks.kills import LAUNCH, figures, kill, wait_for, weights
from benchmarks.scaling import environment, is_loopback_only, two_processes
from siamjax.checkpoints import Run
from siamjax.cli import main

pytestmark = pytest.mark.skipif(jax.default_backend() != "cpu", reason="simulates CPU devices")
on_loopback = pytest.mark.skipif(not is_loopback_only(), reason="would listen beyond loopback")

COMMAND = [sys.executable, str(LAUNCH)]
MORE = ["--config.train.steps=430", "--config.train.validate_every=10"]
IMAGES = STORED / "images.tif"


@pytest.fixture(scope="module")
def unbroken(stored_run):
    """The run of a SiamU-Net with batch norm, and how far its 30 more steps moved a weight."""
    run, words = stored_run("classes")
    before = weights(run)
    assert main([*words, *MORE]) == 0
    return run, abs(weights(run) - before).max()


def assert_same_to_rounding(run, unbroken):
    assert abs(weights(run) - weights(unbroken[0])).max() < 1e-3 * unbroken[1]
    for row, expected in zip(figures(run), figures(unbroken[0]), strict=True):
        assert row["loss"] == pytest.approx(expected["loss"], rel=1e-5)


def test_a_killed_run_ends_as_an_unbroken_one(stored_run, unbroken):
    run, words = stored_run("classes")
    for phase in ("saving", "training"):
        kill([*COMMAND, *words, *MORE], run, phase, 0.01)
    assert main([*words, *MORE]) == 0
    for checkpoint in ("best", "latest"):
        np.testing.assert_array_equal(weights(run, checkpoint), weights(unbroken[0], checkpoint))
    assert figures(run) == figures(unbroken[0])
    assert not list(run.glob("checkpoints/.*"))


ON_FOUR = """
import sys, jax, numpy as np
from siamjax import runtime
from siamjax.cli import main
from siamjax.models.layers import convolve

run, images, out, *words = sys.argv[1:]
assert main(words) == 0 and main(["predict", run, images, f"--out={out}"]) == 0

# Winograd's convolution, on a batch that does not divide
rng = np.random.default_rng(0)
x, kernel = rng.random((7, 12, 12, 16), "f4"), rng.random((3, 3, 16, 16), "f4")
replicas = runtime.Replicas(jax.devices(), 7)
def slope(kernel, x):
    return jax.grad(lambda k: convolve(runtime.by_example(x), k, None, "valid").sum())(kernel)
with replicas.active():
    found = runtime.jit(slope)(*replicas.put((kernel, x)))
assert len(found.devices()) == 4
windows = np.lib.stride_tricks.sliding_window_view(x, (10, 10), (1, 2))
np.testing.assert_allclose(found[..., 0], windows.sum((0, 4, 5)), rtol=1e-4)
assert [runtime.Replicas(jax.devices(), n).count for n in (1, 4, 6, 8)] == [1, 4, 3, 4]
"""


def test_four_devices_match_one(stored_run, unbroken, tmp_path):
    run, words = stored_run("classes")
    command = [sys.executable, "-c", ON_FOUR, run, IMAGES, tmp_path, *words, *MORE]
    done = subprocess.run(
        command, env=environment(4), cwd=LAUNCH.parent, capture_output=True, text=True
    )
    assert done.returncode == 0 and "Training on 4 x cpu" in done.stderr, done.stderr
    assert_same_to_rounding(run, unbroken)
    alone = siamjax.load(run).predict(tifffile.imread(IMAGES))
    np.testing.assert_allclose(tifffile.imread(tmp_path / "images_prob.tif"), alone, atol=1e-5)


@on_loopback
def test_two_processes_match_one_and_the_loss_of_one_ends_the_other(stored_run, unbroken):
    run, words = stored_run("classes")
    with two_processes([*COMMAND, *words, *MORE]) as (first, second):
        wait_for(lambda: max(Run(run).saved()) > 400, first)
        second.kill()
        message = first.communicate(timeout=300)[1]
    assert first.returncode == 3 and "another process has ended" in message, message
    assert "Training on 2 x cpu" in message and "Traceback" not in message
    assert main([*words, *MORE]) == 0
    assert_same_to_rounding(run, unbroken)


@on_loopback
def test_two_processes_share_files_and_frames(stored_run, tmp_path):
    """Each takes one file, of which one is bad, and they share the frames of the third."""
    run, folder = stored_run("objects")[0], tmp_path / "in"
    folder.mkdir()
    for name in ("a.tif", "c.tif"):
        shutil.copy(IMAGES, folder / name)
    (folder / "b.tif").write_text("no image")
    words = "predict", run, folder, f"--out={tmp_path}/two", "--export=geojson"
    with two_processes([*COMMAND, *words]) as pair:
        for process in pair:
            assert "1 of 3 files failed: b.tif" in process.communicate(timeout=300)[1]
            assert process.returncode == 2
    with pytest.raises(siamjax.SomeFailedError) as alone:
        siamjax.predict(run, folder, tmp_path / "one", export="geojson")
    assert {p.name for p in (tmp_path / "two").iterdir() if p.name != ".siamjax"} == {
        p.name for p in alone.value.written
    }
    for path in alone.value.written:
        shared = tmp_path / "two" / path.name
        if path.suffix == ".tif":
            np.testing.assert_allclose(tifffile.imread(shared), tifffile.imread(path), atol=1e-5)
        else:
            assert shared.read_text() == path.read_text()


def test_wrong_flags_for_processes(refused):
    words = "predict", "run", "in", "--out=out", "--processes=2"
    assert "together" in refused(*words)
    assert "HOST:PORT" in refused(*words, "--process=0", "--coordinator=127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"--coordinator=127.0.0.1:{taken.getsockname()[1]}"
        assert "counts from 0" in refused(*words, address, "--process=2")
        assert "cannot listen" in refused(*words, address, "--process=0")
