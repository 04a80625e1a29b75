"""A segmenter as one ONNX model, from raw pixels to the probabilities of `predict`."""

import json

import numpy as np
from onnx import TensorProto, helper

from siamjax import __version__
from siamjax.portable import network, pixels, seal
from siamjax.portable.contract import INPUT, OUTPUT, Contract
from siamjax.portable.graph import Graph, Tensor


def _prepared(contract: Contract, x: Tensor) -> Tensor:
    """One frame as the network sees it."""
    model = contract.model
    if contract.grey:
        x = pixels.grey(x)
    if model.framing.size:
        x = pixels.resize(x, *map(x.integers, model.framing.size))
    if contract.levels:
        low, high = np.reshape(contract.levels, (-1, 2)).T[..., None, None]
        return pixels.scaled(x, x.like(low), x.like(high))
    level = pixels.level_prescaled if contract.prescaled else pixels.level
    return pixels.scaled(x, *level(x, model.percentiles))


def _frames(contract: Contract, image: Tensor) -> list[Tensor]:
    """The frame and its neighbours, in the order that the module takes them."""
    count = contract.model.module.frames
    if not contract.neighbours:
        return [_prepared(contract, image)] * count
    each = image.size(1) / count
    previous, own, *following = (
        _prepared(contract, image.cut(1, each * n, each * (n + 1))) for n in range(count)
    )
    return [own, previous, *following]


def _maps(contract: Contract, image: Tensor) -> Tensor:
    model = contract.model
    result = network.probabilities(model, _frames(contract, pixels.finite(image)))
    if not contract.all_classes:  # `shown` is affine, so a 1x1 convolution does the same.
        classes = np.eye(model.module.classes)
        bias = model.meaning.shown(0 * classes[0])
        kernel = (model.meaning.shown(classes) - bias).T[..., None, None]
        result = result.op("Conv", kernel, bias, kernel_shape=[1, 1])
    return pixels.resize(result, image.size(2), image.size(3)) if model.framing.size else result


def to_onnx(contract: Contract) -> bytes:
    """The contents of the `.onnx` file."""
    graph, channels = Graph(), "channels" if contract.grey else len(contract.inputs)
    source, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", count, "height", "width"])
        for name, count in ((INPUT, channels), (OUTPUT, len(contract.outputs)))
    )
    model = graph.model(source, _maps(contract, Tensor(graph, INPUT, np.dtype("f4"))), output)
    model.producer_name, model.producer_version = "siamjax", __version__
    model.doc_string = "\n".join([contract.summary(), *contract.limits()])
    # The last of these is the last thing in the file.
    properties = {"siamjax": json.dumps(contract.settings()), "seal": seal.BLANK.decode()}
    helper.set_model_props(model, properties)
    return seal.sealed(model.SerializeToString())
