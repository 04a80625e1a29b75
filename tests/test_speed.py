"""What speed rests on: few programs, a cache, no round trips, mixed precision. Nothing is timed."""

import functools
import os
import platform
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
from test_cli import LAUNCH
from test_dataset import build

from benchmarks.race import Entrant, race
from siamjax import runtime
from siamjax.augment import Augmentation
from siamjax.cli import cache
from siamjax.inference.programs import Programs
from siamjax.models import CoMBO, SiamUNet, UNet
from siamjax.training.feed import make_feed
from siamjax.training.segmentation import segmentation_task
from siamjax.training.step import init_state, train_step

KEY = jax.random.key(0)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@pytest.mark.parametrize(
    ("module", "binning"),
    [(UNet(3, (4, 6, 8)), 1), (SiamUNet(2, (16, 16), "zero", batch_norm=True, stem=2), 3)],
)
def test_a_shared_canvas_gives_what_a_program_of_its_own_gives(module, binning):
    variables = runtime.run_once(module.init, KEY, *[noise(1, 8, 8, 1)] * module.frames)
    variables = jax.tree.map(lambda x: np.array(x) + 0.1 * (x.ndim == 1), variables)
    shared, own, unit = Programs(module, binning), Programs(module, binning), 4 * binning
    shared._own |= {(1,), (2,)}
    with jax.default_matmul_precision("highest"):
        for height, width in ((5, 3), (1, 7)):
            frames = list(noise(module.frames, 2, height * unit, width * unit, 1))
            found = shared(variables, frames, 1024)
            np.testing.assert_allclose(found, own(variables, frames, 1024), atol=2e-5)
    assert len(shared._own) == 2


def test_fifty_sizes_compile_a_handful_of_programs(model, compiles):
    before = len(compiles)
    for size in np.random.default_rng(0).integers(30, 600, (50, 2)):
        assert model.predict(noise(*size)).shape == tuple(size)
    assert len(compiles) - before <= 5


def test_a_size_that_keeps_coming_gets_its_own_program(monkeypatch):
    monkeypatch.setattr("siamjax.inference.programs._COMPILING", 2.5 * 16 * 256**2)
    programs = Programs(module := UNet(widths=(4, 4)), 1)
    programs._own |= {(1,), (2,)}
    variables, owned = runtime.run_once(module.init, KEY, x := noise(1, 8, 8, 1)), []
    for _ in range(3):
        programs(variables, [x], 1024)
        owned.append(x.shape in programs._own)
    assert owned == [False, False, True]


def test_a_mixed_precision_step_learns_and_stays_on_the_device(movie):
    module = SiamUNet(widths=(4, 8), batch_norm=True, precision="bfloat16")
    task = segmentation_task(module, Augmentation(elastic="egt", sigma=(4, 6)), patch_size=16)
    data = make_feed(build(*movie), frames=2, patch_size=16, steps=9, seed=0)(0)
    optimizer = optax.adam(0.02)
    state = runtime.run_once(functools.partial(init_state, task, optimizer), data, KEY)
    step = functools.partial(train_step, task=task, optimizer=optimizer, batch_size=4)
    lowered = runtime.jit(step, donate_argnums=0).lower(state, data, KEY)
    assert "callback" not in lowered.as_text()
    assert "bf16" in lowered.as_text()
    step, losses = lowered.compile(), []
    with jax.transfer_guard("disallow"):
        for _ in range(40):
            state, loss = step(state, data, KEY)
            losses.append(loss)
    assert np.mean(losses[-5:]) < 0.7 * np.mean(losses[:3])
    assert {x.dtype for x in jax.tree.leaves(state.variables)} == {np.dtype("float32")}


@pytest.mark.parametrize("module", [UNet(widths=(8, 16)), CoMBO((8,), batch_norm=True)])
def test_bfloat16_outputs_are_near_float32s(module):
    variables = runtime.run_once(module.init, KEY, x := noise(2, 16, 16, 2))
    variables = jax.tree.map(lambda x: np.array(x) + 0.02, variables)
    exact = runtime.jit(module.apply)(variables, x)
    mixed = runtime.jit(module.clone(precision="bfloat16").apply)(variables, x)
    assert mixed.dtype == np.float32
    assert 0 < np.linalg.norm(mixed - exact) < 0.02 * np.linalg.norm(exact)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_scratch_memory_is_not_paged_in_again():
    script = """
import resource, jax.numpy as jnp
from siamjax import memory, runtime
memory.reuse()
f, x = runtime.jit(lambda x: (x @ x.T @ x).sum()), jnp.ones((4096, 8))
for _ in range(12):
    before = resource.getrusage(0).ru_minflt
    f(x).block_until_ready()
    print(resource.getrusage(0).ru_minflt - before)
"""
    faults = np.array(subprocess.check_output([sys.executable, "-c", script]).split(), int)
    assert np.median(faults) < 1000  # The product has 16,384 pages.


@pytest.mark.skipif(sys.platform != "linux", reason="moves the cache with XDG_CACHE_HOME")
def test_a_repeated_command_finds_its_program_in_a_private_cache(run, files, tmp_path):
    env = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    env["XDG_CACHE_HOME"] = str(tmp_path)

    def predict(out):
        words = [sys.executable, LAUNCH, "predict", run, files[0], f"--out={tmp_path / out}"]
        logged = {"JAX_DEBUG_LOG_MODULES": "jax._src.compiler"}
        return subprocess.run(words, env=env | logged, capture_output=True, text=True, check=True)

    hit = "Persistent compilation cache hit for 'jit__forward'"
    assert hit not in predict("a").stderr
    (folder,) = (tmp_path / "siamjax").iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    (broken := folder / "jit_killed-cache").write_bytes(b"half")
    assert hit in predict("b").stderr
    assert not broken.exists()
    first, second = ((tmp_path / out / "images_objects.csv").read_bytes() for out in "ab")
    assert first == second


@pytest.mark.skipif(os.name != "posix", reason="needs permission bits")
def test_a_cache_that_others_may_write_is_not_used(tmp_path, monkeypatch, caplog):
    (folder := tmp_path / "siamjax" / "programs").mkdir(parents=True)
    folder.chmod(0o777)
    monkeypatch.setattr(cache, "_folder", lambda: folder)
    before = jax.config.jax_compilation_cache_dir
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        with caplog.at_level("INFO", "siamjax"):
            cache.keep_compiled_programs()
        assert not jax.config.jax_compilation_cache_dir
    finally:
        jax.config.update("jax_compilation_cache_dir", before)
    assert "others may write" in caplog.text


def test_the_benchmark_refuses_to_time_a_peer_that_disagrees():
    ours = Entrant("ours", "ours.egt", {"sigma": 80, "alpha": 3000})
    same = Entrant("same", "warps.scipy", ours.options, 5e-3)
    other = Entrant("other", "warps.scipy", {"sigma": 80, "alpha": -3000}, 5e-3)
    with pytest.raises(SystemExit, match="other differs"):
        race([ours, same, other], 1)
