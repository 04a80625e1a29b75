"""From the files that `evaluate` paired to the objects of each video, and their DAVIS scores."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from siamjax.data.labels import is_probability, marked_objects
from siamjax.errors import InputError
from siamjax.io.positions import long_axes
from siamjax.io.stack import Stack
from siamjax.io.videos import require_all_frames
from siamjax.metrics import davis

_VOID = 255  # Beside other ids, it is background.


def _videos(pairs: Sequence[tuple[Stack, Stack]]) -> dict[str, list[tuple[Stack, Stack]]]:
    """A stack is a video, and so are the single frames of one folder."""
    videos: dict[Path, list[tuple[Stack, Stack]]] = {}
    for pair in pairs:
        if len(long_axes(pair[1])) > 1:
            raise InputError(f"{pair[1].describe()}. Save each video as a stack of its own.")
        path = Path(pair[1].name).absolute()
        videos.setdefault(path if len(pair[1]) > 1 else path.parent, []).append(pair)
    root = os.path.commonpath([path.parent for path in videos])
    return {path.relative_to(root).as_posix(): own for path, own in videos.items()}


def _tracks(pairs: list[tuple[Stack, Stack]], label: int | None) -> list[davis.Track]:
    masks = (stack.frames > 0.5 if is_probability(stack) else stack for stack, _ in pairs)
    predicted = [frame[..., 0] for stack in masks for frame in stack]
    truth = [frame[..., 0] for _, true in pairs for frame in true]
    if len(truth) == 1 and label is None:  # No video: the whole foreground is one mask.
        return [davis.track_scores(predicted, truth)]
    first = set(marked_objects(truth[0], pairs[0][1].name))
    if label is not None:
        ids = [label] * (label in first)
    elif not first:
        raise InputError(f"{pairs[0][1].name} starts a video, but marks no object to score.")
    else:
        ids = sorted(first - {_VOID} or first)
    used = set(np.concatenate([np.unique(frame) for frame in predicted]).tolist()) - {0}
    binary = len(ids) == 1 and used in ({1}, {_VOID}) and (label is None or not used & first)
    return [
        davis.track_scores(
            (frame != 0 if binary else frame == id for frame in predicted), (f == id for f in truth)
        )
        for id in ids
    ]


def score_videos(
    pairs: Sequence[tuple[Stack, Stack]], names: Sequence[str], *, label: int | None, apart: bool
) -> dict[str, Any]:
    """The metrics `names` of predictions and truths; if `apart`, each as a value for each video."""
    tracks: dict[str, list[davis.Track]] = {}
    of_videos = set(names) - {"davis_j", "davis_f"}
    for name, own in _videos(pairs).items():
        if of_videos:
            require_all_frames([Path(truth.name) for _, truth in own])
            if sum(len(truth) for _, truth in own) < 3:
                raise InputError(
                    f"{min(of_videos)} leaves out a video's first and last frame, but that of "
                    f"{own[0][1].name} has fewer than 3. For single masks, use davis_j and davis_f."
                )
        if found := _tracks(own, label):
            tracks[name] = found
    if not tracks:
        raise InputError(f"--label={label} is no object of any video's first true frame.")
    if apart:
        each = {video: davis.davis_scores(own) for video, own in tracks.items()}
        return {name: {video: scores[name] for video, scores in each.items()} for name in names}
    scores = davis.davis_scores([track for own in tracks.values() for track in own])
    return {name: scores[name] for name in names}
