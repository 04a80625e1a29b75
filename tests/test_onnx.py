"""ONNX Runtime against `predict`, and the `export` command."""

import dataclasses
import json
import socket
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import numpy as np
import onnx
import pytest
import tifffile

import siamjax
from siamjax.api.building import build_propagator
from siamjax.cli import main
from siamjax.data.dataset import Meaning
from siamjax.imaging.resizing import Framing
from siamjax.imaging.scaling import level, scale_frame
from siamjax.inference.segmenter import Segmenter
from siamjax.models import SiamUNet, UNet
from siamjax.portable import network, pixels, trial
from siamjax.portable.contract import INPUT, Contract
from siamjax.portable.graph import Graph, Tensor
from siamjax.portable.model import to_onnx

STORED = Path(__file__).parent / "stored/format-1"
TWO, THREE = Meaning(1, (0, 255), None, True), Meaning(2, (-1, 3, 7), None, True)
OBJECTS = Meaning(1, (0, 1, 2), None, True, diameter=20.0, binning=3)
SMALL = {"widths": (4, 6), "batch_norm": True}
ODD, EVEN = (37, 53), (64, 48)


def segmenter(module, meaning=TWO, **options):
    """With random weights and statistics."""
    rng, side = np.random.default_rng(0), module.stride + 2 * module.margin
    frames = [np.zeros((1, side, side, meaning.channels), np.float32)] * module.frames

    def draw(path, leaf):
        if path[-1].key in ("var", "scale"):
            return rng.uniform(0.5, 1.5, leaf.shape).astype(np.float32)
        spread = (2 / np.prod(leaf.shape[:-1])) ** 0.5 if leaf.ndim > 1 else 0.2
        return rng.normal(0, spread, leaf.shape).astype(np.float32)

    shapes = jax.eval_shape(module.init, jax.random.key(0), *frames)
    variables = jax.tree_util.tree_map_with_path(draw, shapes)
    return Segmenter(module, variables, meaning, 1, (1.0, 99.0), **options)


def noise(*shape):
    """Frames of differing brightness, with a saturated corner."""
    images = np.random.default_rng(1).normal(900, 200, shape).clip(0).astype(np.uint16)
    images += 300 * np.arange(len(images), dtype=np.uint16).reshape(-1, 1, 1, 1)
    images[:, : shape[1] // 3, : shape[2] // 3] = 4095
    return images


def run(data, images):
    """With channels last, as `predict` has them."""
    return np.moveaxis(trial.run(data, np.moveaxis(images, -1, 1).astype(np.float32)), 1, -1)


def assert_close(found, expected):
    np.testing.assert_allclose(found, np.reshape(expected, found.shape), rtol=0, atol=1e-4)


def unpacked(name, folder):
    with zipfile.ZipFile(STORED / f"{name}.zip") as archive:
        archive.extractall(folder / f"private-{name}")
    return folder / f"private-{name}"


@pytest.fixture(scope="module")
def stored_run(tmp_path_factory):
    return unpacked("objects", tmp_path_factory.mktemp("stored"))


@pytest.fixture(scope="module")
def plain():
    return segmenter(UNet(2, (4, 6, 8)))


@pytest.fixture(scope="module")
def siamese():
    module = SiamUNet(2, **SMALL, padding="zero", stem=2, neighbours=2, fusion="input")
    return segmenter(module, tta=True)


def assert_reproduces(model, sizes, channels=None, axes="TYXC"):
    """A batch of three: for a model of several frames, each with its real neighbours."""
    data = to_onnx(Contract(model, neighbours=model.takes_pairs))
    onnx.checker.check_model(data, full_check=True)
    for size in sizes:
        images = noise(3, *size, channels or model.meaning.channels)
        expected = model.predict(images, axes=axes)
        if model.takes_pairs:
            around = images[[0, 0, 1]], images, images[[1, 2, 2]]
            images = np.concatenate(around[: model.module.frames], -1)
        found = run(data, images)
        assert found.shape == (3, *size, model.meaning.maps)
        assert np.ptp(found, axis=(1, 2)).min() > 0.003 or size == (1, 3)
        assert_close(found, expected)


def test_u_net(plain):
    assert_reproduces(plain, [ODD, EVEN, (1, 3)])


def test_siam_u_net_averaged_over_flips_and_turns(siamese):
    assert_reproduces(siamese, [ODD, EVEN])


@pytest.mark.parametrize(
    ("module", "meaning", "options"),
    [
        (UNet(3, (4, 4, 6), "valid", stem=2), THREE, {}),
        (UNet(3, **SMALL, stem=3), OBJECTS, {"tta": True}),
        (SiamUNet(2, **SMALL, previous_width=0.5), TWO, {}),
        (SiamUNet(3, **SMALL, neighbours=2, previous_width=0.5), THREE, {}),
        (SiamUNet(3, **SMALL, padding="valid", neighbours=2, fusion="shared"), OBJECTS, {}),
        (SiamUNet(2, **SMALL), dataclasses.replace(TWO, paired=False), {}),
    ],
    ids=["valid", "objects", "bottom", "three", "shared", "unpaired"],
)
def test_each_option(module, meaning, options):
    assert_reproduces(segmenter(module, meaning, **options), [ODD])


@pytest.mark.parametrize(("channels", "axes"), [(3, "TYXS"), (2, "TYXC"), (1, "TYXC")])
def test_grey_and_resized_frames(siamese, channels, axes):
    model = dataclasses.replace(siamese, tta=False, framing=Framing(True, (37, 53)))
    assert_reproduces(model, [(90, 31)], channels, axes)


def test_by_default_each_image_is_its_own_neighbour(siamese):
    images = noise(2, *ODD, 1)
    alone = [siamese.predict(image) for image in images]
    assert_close(run(to_onnx(Contract(siamese)), images), alone)


def test_pixels_that_are_not_finite_count_as_the_darkest(plain):
    images = noise(3, *ODD, 1).astype(np.float32)
    images[0, -3:], images[1] = images.min(), 0
    expected = plain.predict(images)
    images[0, -3:, :, 0], images[1] = [[np.nan], [np.inf], [-np.inf]], np.nan
    assert_close(run(to_onnx(Contract(plain)), images), expected)


def awkward_frames():
    rng = np.random.default_rng(0)
    frames = rng.normal(100, 3, (7, 1, 170, 200)).round().astype(np.float32)
    frames[1, :, 50:58, 60:68] = 900  # Nearly empty, so the percentile lies in the noise
    frames[1, :, 120:126, 20:26] = 700
    frames[2, :, 8::16, 8::16] = frames[2, :, 9::16, 8::16] = 200  # Cells, and bright debris
    frames[2, :, 8::16, 9::16] = frames[2, :, 9::16, 9::16] = 200
    frames[2, :, 2:30, 2:30] = rng.normal(5000, 30, (28, 28))
    frames[3, :, :30], frames[3, :, -30:] = 0, 255  # Blank borders
    frames[4] = 7
    frames[5] = frames[5] > 100
    frames[6] = np.sign(frames[6] - 100)  # One value between the extremes
    return frames


@pytest.mark.parametrize("percentiles", [(1.0, 99.0), (0.0, 100.0), (0.0, 99.9)])
def test_the_graph_scales_as_predict_does(percentiles, monkeypatch):
    for home in ("imaging.scaling", "portable.pixels"):  # So that the last is sampled
        monkeypatch.setattr(f"siamjax.{home}._MOST_SAMPLES", 40_000)
    image = Tensor(Graph(), INPUT, np.dtype("f4"))
    ends = [onnx.helper.make_tensor_value_info(name, 1, [None] * 4) for name in (INPUT, "out")]
    model = image.graph.model(
        ends[0], pixels.scaled(image, *pixels.level(image, percentiles)), ends[1]
    )
    frames = np.moveaxis(awkward_frames(), 1, -1)
    for batch in (frames, frames[:, :20, :130], frames[:, :128], np.tile(frames, (1, 3, 3, 1))):
        expected = [scale_frame(frame, percentiles) for frame in batch]
        assert_close(run(model.SerializeToString(), batch), expected)
    if percentiles == (1, 99):  # The guard has acted, in both directions.
        assert level(frames[1], percentiles).high > 600 > level(frames[2], percentiles).high


def test_fixed_levels_make_tiles_agree_with_the_whole(plain):
    images = noise(1, *EVEN, 1)
    _, low, high = level(images[0], plain.percentiles)
    contract = Contract(plain, levels=(low.item(), high.item()), all_classes=True)
    data, tiles = to_onnx(contract), contract.settings()["tiles"]
    whole = run(data, images)
    assert_close(whole[..., 1], plain.predict(images[0]))
    assert_close(whole.sum(-1), np.ones(EVEN))
    start, reach = 2 * tiles["step"], tiles["reach"]
    assert_close(run(data, images[:, start:])[:, reach:], whole[:, start + reach :])


def test_the_command(stored_run, tmp_path, capsys):
    out = tmp_path / "new/model.onnx"
    assert main(["export", str(stored_run), f"--out={out}", "--no-tta"]) == 0
    printed, notes = capsys.readouterr()
    assert printed == f"{out}\n"
    assert "--levels" in notes and "--all-classes" in notes
    settings = json.loads(onnx.load(out).metadata_props[0].value)
    assert settings["percentiles"] == list(siamjax.load(stored_run).percentiles)
    assert settings["output_channels"] == ["object"] and not settings["tta"]
    assert b"private" not in out.read_bytes() and list(out.parent.iterdir()) == [out]


def test_what_is_not_reproduced_is_said(siamese, tmp_path, caplog):
    model = dataclasses.replace(siamese, align=True, channel=2)
    siamjax.export(model, tmp_path / "a.onnx", neighbours=True, tta=False)
    assert "does not shift" in caplog.text and "channel 2 alone" in caplog.text
    notes = " ".join(Contract(model, packaged=True).limits())
    assert "its own neighbours" in notes and "halo of 24" in notes


def test_an_example_that_bioimageio_would_refuse_is_reported(plain, tmp_path, caplog):
    params = plain.variables["params"]
    head = params["head"] | {"bias": np.array([50, -50], np.float32)}
    blind = dataclasses.replace(plain, variables={"params": params | {"head": head}})
    siamjax.export(blind, tmp_path / "model.zip")
    assert "finds nothing" in caplog.text and "--license" in caplog.text


@pytest.fixture
def core(tmp_path, monkeypatch):
    """`bioimageio.core`, which must not try the network."""
    attempts = []

    def refuse(*args, **_):
        attempts.append(args)
        raise OSError("no network")

    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, refuse)
    monkeypatch.setenv("BIOIMAGEIO_CACHE_PATH", str(tmp_path / "cache"))
    monkeypatch.setenv("BIOIMAGEIO_PERFORM_IO_CHECKS", "false")
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setattr("bioimageio.spec.summary.CONDA_CMD", str(tmp_path / "no-conda"))
    from bioimageio import core

    yield core
    assert not attempts


def test_tiles_of_a_package_are_scaled_as_their_image(core, stored_run, tmp_path):
    model = dataclasses.replace(siamjax.load(stored_run), tta=False)
    package = core.load_description(siamjax.export(model, tmp_path / "model.zip"))
    pipeline = core.create_prediction_pipeline(package, devices=["CPUExecutionProvider"])

    def predict(image, **options):
        sample = core.digest_spec.create_sample_for_model(package, inputs=image[None, None])
        if options:
            sample = pipeline.predict_sample_with_blocking(sample, **options)
        else:
            unpadded = {"skip_input_padding": True, "skip_output_cropping": True}
            sample = pipeline.predict_sample_without_blocking(sample, **unpadded)
        return np.asarray(sample.members["probabilities"].data)[0, 0]

    cells, ids = (tifffile.imread(STORED / f"{name}.tif")[0] for name in ("images", "ids"))
    ground = cells[ids == 0]
    image = np.random.default_rng(0).normal(np.median(ground), 3, (160, 200)).astype(np.uint8)
    image[20 : 20 + len(cells), 20 : 20 + len(cells)] = cells
    expected, empty = model.predict(image), np.s_[96:-16, 96:-16]
    # This model takes stretched noise for objects, so tiles that are scaled one by one fail.
    alone = predict(image.astype(np.float32), ns=12, skip_preprocessing=True)
    assert (alone[empty] > 0.5).mean() > 0.2 > 0.01 > (expected[empty] > 0.5).mean()
    for same in (image, image.astype(np.uint16) * 16 + 900, image / 255):
        assert np.abs(predict(same, ns=12) - expected)[16:-16, 16:-16].max() < 0.1

    debris = image.astype(np.float32)
    debris[-30:-20, -30:-20] = np.linspace(2000, 2200, 100).reshape(10, 10)
    assert ((predict(debris, ns=12) > 0.5) != (expected > 0.5))[20:60, 20:60].mean() < 0.03

    # Where plain percentiles fail, a whole image still gets the levels of `predict`.
    for frame in awkward_frames()[:, 0, :160]:
        assert_close(predict(frame), model.predict(frame))
    speck, near = awkward_frames()[0, 0, :160], np.s_[46:62, 56:72]
    speck[50:55, 60:65] = 900  # So small that the image's percentile lies in the noise
    assert np.abs(predict(speck, ns=22) - model.predict(speck))[near].max() < 0.1


def test_the_package_passes_bioimageios_test(core, siamese, tmp_path):
    credit = {"name": "Our cells", "authors": ["Zoë Li", "A. N. Other"], "license": "MIT"}
    resized = dataclasses.replace(siamese, tta=False, framing=Framing(True, (37, 53)))
    cases = [(siamese, {}), (resized, credit | {"neighbours": True, "levels": (0, 4095)})]
    for model, options in cases:
        out = siamjax.export(model, tmp_path / "model.zip", **options)
        with zipfile.ZipFile(out) as archive:
            text = archive.read("rdf.yaml").decode()
            assert not any(str(tmp_path).encode() in archive.read(n) for n in archive.namelist())
        # Whatever its settings, `test_model` would check any URL or GitHub user that it found.
        assert "://" not in text and "github" not in text
        assert ("authors" in text, "license" in text, "Zoë Li" in text) == (bool(options),) * 3
        summary = core.test_model(out, devices=["CPUExecutionProvider"])
        assert summary.status == "passed", summary.errors
        assert sum("onnx" in detail.name for detail in summary.details) >= 7


def test_only_an_untouched_export_is_replaced(plain, tmp_path, monkeypatch):
    out = siamjax.export(plain, tmp_path / "model.onnx")
    first = out.read_bytes()
    second = siamjax.export(plain, out, all_classes=True).read_bytes()
    assert second != first

    def fill_the_disk(path, data):
        path.touch()
        raise OSError("No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", fill_the_disk)
        siamjax.export(plain, out)
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="differs"):
        patch.setattr(network, "crop", lambda x, _: x.flip(2))
        siamjax.export(plain, out)
    assert out.read_bytes() == second and list(tmp_path.iterdir()) == [out]
    for theirs in (b"", b"mine" * 99, first.replace(b"segmenter", b"my change")):
        out.write_bytes(theirs)
        with pytest.raises(siamjax.InputError, match="not as `export` left it"):
            siamjax.export(plain, out)
        assert out.read_bytes() == theirs


def test_mistakes(stored_run, plain, tmp_path, refused, monkeypatch):
    start, out = ["export", stored_run], tmp_path / "out/model.onnx"
    assert "`trace`" in refused("export", unpacked("tracer", tmp_path), f"--out={out}")
    assert "is not a run" in refused("export", tmp_path, f"--out={out}")
    assert "--levels" in refused(*start, f"--out={out}", "--levels=dark,bright")
    mistakes = [
        (".onnx, or in .zip", "model.pt", {}),
        ("--neighbours needs", out.name, {"neighbours": True}),
        ("describe a package", out.name, {"license": "MIT"}),
        ("SPDX", "model.zip", {"license": "mine"}),
        ("--name.*--author", "model.zip", {"name": "é", "authors": "a/b"}),
        *(("--levels", out.name, {"levels": x}) for x in [(1,), (5, 5), (0, 1e99), (0, 1, 0, 1)]),
    ]
    for message, name, options in mistakes:
        with pytest.raises(siamjax.InputError, match=message):
            siamjax.export(plain, out.with_name(name), **options)
    with pytest.raises(siamjax.InputError, match="`propagate`"):
        siamjax.export(build_propagator(siamjax.load_config("video")), out)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert "pip install onnx onnxruntime" in refused(*start, f"--out={out}")
    assert "bioimageio.core" in refused(*start, f"--out={out.with_suffix('.zip')}")
    assert not out.parent.exists()


def test_help_imports_no_extra():
    launch = Path(__file__).parents[1] / "launch.py"
    command = [sys.executable, "-X", "importtime", launch, "export", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--neighbours" in result.stdout
    assert not any(f" {name}" in result.stderr for name in ("onnx", "bioimageio", "jaxlib"))
