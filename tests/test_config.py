import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from siamjax import InputError, load_config
from siamjax.cli.overrides import apply_overrides
from siamjax.config import SETTINGS, checked, default_config, presets


def override(*words):
    return apply_overrides(default_config(), list(words))


@pytest.mark.parametrize("name", presets())
def test_presets_survive_json(name):
    config = load_config(name)
    assert checked(json.loads(config.to_json())) == config


def test_the_paper_presets_differ_in_the_network_alone():
    config = load_config("isbi_siamunet")
    config.model.name = "unet"
    assert config == load_config("isbi_unet")


@pytest.mark.parametrize(
    ("words", "key", "value"),
    [
        ("--config.seed=3", "seed", 3),
        ("--config.seed 3", "seed", 3),
        ("--config.optimizer.learning_rate=1", "optimizer.learning_rate", 1.0),
        ("--config.data.val_frames=(0,3)", "data.val_frames", (0, 3)),
        ("--config.data.val_frames=0,3", "data.val_frames", (0, 3)),
        ("--config.data.val_frames=[0,3]", "data.val_frames", (0, 3)),
        ("--config.data.val_frames=3", "data.val_frames", (3,)),
        ("--config.data.val_frames=()", "data.val_frames", ()),
        ("--config.data.ignore_label=-1", "data.ignore_label", -1),
        ("--config.predict.tta", "predict.tta", True),
        ("--config.predict.tta --noconfig.predict.tta", "predict.tta", False),
        ("--config.predict.tta --config.predict.tta false", "predict.tta", False),
    ],
)
def test_overrides(words, key, value):
    assert override(*words.split())[key] == value


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--config.train.step=5", "Did you mean config.train.steps"),
        ("--config.train=5", "not a setting"),
        ("--config.train.steps=many", "train.steps must be a whole number"),
        ("--config.train.steps=1.5", "train.steps must be a whole number"),
        ("--config.train.steps=0", "from 1 to"),
        ("--config.train.steps", "train.steps must be"),
        ("--config.optimizer.learning_rate=nan", "above 0"),
        ("--config.model.name=resnet", "one of unet, siamunet"),
        ("--config.model.widths=(8,'a')", "model.widths must be"),
        ("--config.augment.sigma=80", "pair"),
        ("--config.augment.sigma=(90,70)", "pair"),
        ("--config.predict.tta=maybe", "true or false"),
        ("stray", "'stray' is not an option"),
    ],
)
def test_mistakes_are_named(word, message):
    with pytest.raises(InputError, match=message):
        override(word)


@given(key=st.sampled_from(list(SETTINGS)), text=st.text("0123456789-.,()[]{}e'tNone ", max_size=8))
def test_any_text_is_an_allowed_value_or_a_plain_error(key, text):
    try:
        config = override(f"--config.{key}={text}")
    except InputError as error:
        assert key in str(error)
    else:
        assert SETTINGS[key][1].allows(config[key]) or config[key] is SETTINGS[key][0] is None


def test_values_that_a_configdict_lets_through_are_refused():
    for value in (True, None):
        config = default_config()
        config.train.steps = value
        with pytest.raises(InputError, match=r"train\.steps"):
            checked(config)


def test_config_files(tmp_path):
    path = tmp_path / "mine.py"
    start = "import siamjax\ndef get_config():\n    config = siamjax.load_config('membranes')\n"
    path.write_text(start + "    config.seed = 7\n    return config\n")
    assert load_config(path).seed == 7
    path.write_text(start + "    config.sed = 7\n    return config\n")
    with pytest.raises(InputError, match=r"(?s)mine\.py.*sed"):
        load_config(path)
    with pytest.raises(InputError, match=r"neither a file nor a preset.*membranes"):
        load_config("membrane")


def test_the_docs_list_every_setting():
    page = (Path(__file__).parents[1] / "docs/config.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^\| `([a-z_.]+)` ", page, re.MULTILINE)) - set(presets()) == set(
        SETTINGS
    )


def test_numpy_scalars_are_numbers():
    config = checked(
        {"optimizer.learning_rate": np.float64(0.5), "model.widths": [*np.arange(4, 6)]}
    )
    assert json.dumps([config.optimizer.learning_rate, config.model.widths]) == "[0.5, [4, 5]]"
