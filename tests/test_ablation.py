import csv
import math

import numpy as np
import pytest
from conftest import TINY
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import siamjax
from siamjax import InputError
from siamjax.api.ablation import _last_third
from siamjax.checkpoints import Run
from siamjax.cli import main
from siamjax.data.collection import Collection
from siamjax.io.pairs import read_pairs
from siamjax.reports.experiments import summarise, table
from siamjax.variants import read_variants, varied

RUNS = st.lists(st.integers(0, 1000), min_size=2, max_size=6, unique=True)


@given(RUNS, RUNS)
def test_the_interval_is_that_of_welchs_test(first, second):
    base, other = summarise({"a": [{"m": x} for x in first], "b": [{"m": x} for x in second]})
    interval = stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    assert [other.difference + s * other.margin for s in (-1, 1)] == pytest.approx(interval)
    assert (base.mean, base.sd) == pytest.approx((stats.tmean(first), stats.tstd(first)))
    assert math.isnan(base.difference)


def test_only_a_clear_difference_is_called_one():
    runs = {"base": (1, 2, 3), "near": (2, 3, 4), "far": (11, 12, 13), "once": (99,), "none": ()}
    lines = table({name: [{"m": x} for x in own] for name, own in runs.items()}).splitlines()
    assert [line.split()[1] for line in lines if "beyond the spread" in line] == ["far"]


@pytest.mark.parametrize("name", ["thesis", "neighbours"])
def test_the_built_in_variants_all_differ(name):
    configs = varied(siamjax.load_config("membranes"), read_variants(name))
    assert len({repr(config.to_dict()) for config in configs.values()}) == len(configs) > 4


def test_a_file_of_variants_as_windows_saves_it(tmp_path):
    text = '[common]\r\ntrain.steps = 5\r\n["größer"]\r\nmodel.widths = [8, 16]\r\ntrain.steps = 7'
    (tmp_path / "v.toml").write_bytes(f"{text}\r\n[plain]\r\n".encode("utf-8-sig"))
    configs = varied(siamjax.load_config("cells"), read_variants(tmp_path / "v.toml"))
    assert [(name, c.train.steps) for name, c in configs.items()] == [("größer", 7), ("plain", 5)]
    assert configs["größer"].model.widths == (8, 16)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[a]\naugment.elastik = 'rst'", "variant a, config.augment.elastik.*Did you mean"),
        ("[a]\naugment.elastic = rst", "must be TOML"),
        ("seed = 1", "below the .name."),
        ("[a]\nseed = 1", "--seeds"),
        ("['../a']", "cannot name"),
        ("['=1+1']", "cannot name"),
        ("[a]\n[A]", "cannot name"),
        ("", "no variant"),
    ],
)
def test_wrong_variants_are_refused_before_anything_is_made(text, cause, tmp_path):
    (tmp_path / "v.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        siamjax.ablate("cells", tmp_path / "out", tmp_path / "v.toml")
    assert not (tmp_path / "out").exists()


def test_the_command_trains_compares_and_carries_on(files, tmp_path, capsys, refused):
    settings = [f"--config.{key}={value}" for key, value in TINY.items() if "val_" not in key]
    words = ["ablate", "--config=membranes", f"--images={files[0]}", f"--labels={files[1]}"]
    words += [f"--workdir={tmp_path}", "--vary=data.percentiles=(1,99),(0,0.1)", *settings]
    assert main([*words, "--seeds=1", "--only=percentiles=1_99"]) == 0
    first = tmp_path / "percentiles=1_99/seed0"
    written = (first / "metrics.jsonl").stat().st_mtime_ns
    assert main([*words, "--seeds=2"]) == 0
    assert (first / "metrics.jsonl").stat().st_mtime_ns == written
    assert Run(first).record()["data"]["val_frames"] == [4]

    with (tmp_path / "summary.csv").open() as file:
        good, bad = (row for row in csv.DictReader(file) if row["metric"] == "val_loss")
    losses = [Run(first.with_name(f"seed{n}")).metrics()[-1]["val_loss"] for n in range(2)]
    assert losses[0] != losses[1] and float(good["mean"]) == pytest.approx(np.mean(losses))
    assert float(bad["difference"]) == pytest.approx(float(bad["mean"]) - float(good["mean"]))
    assert float(bad["difference"]) and not good["difference"]
    assert good["mean"][:4] in capsys.readouterr().out
    assert main([*words, "--seeds=1", "--only=percentiles=1_99"]) == 0
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 5  # None is dropped.
    assert (tmp_path / "summary.png").stat().st_size > 5000

    assert "train.steps is 60 there and 70 here" in refused(*words, "--config.train.steps=70")
    assert "different experiment" in refused(*words, "--config.augment.noise=0.5")
    assert "digest of the images" in refused(*words, f"--images={files[1]}")
    assert "has none" in refused(*words, "--config.data.val_frames=()")
    assert "is not an ablation" in refused(*words, f"--workdir={first}")


def test_no_frame_without_labels_is_held_out(movie):
    labels = movie[1].copy()
    labels[3], labels[4], labels[4, :9] = 255, 0, 7
    assert _last_third(Collection(read_pairs(movie[0], labels)), 7) == (2,)
