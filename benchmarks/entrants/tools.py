"""Cellpose 3 and SAM 2.1 tiny from end to end, on the inputs that siamjax's entrant left."""

import json

import numpy as np
import torch


def cellpose(folder, weights):
    """Random weights take as long as trained ones, but give no masks: a lower bound."""
    from cellpose import io, models

    files = json.loads((folder / "case.json").read_bytes())["files"]
    gpu = torch.cuda.is_available()
    model = models.CellposeModel(gpu, pretrained_model=weights or False, model_type=None)

    def job(turn):
        image = io.imread(files[turn % len(files)])
        masks = model.eval(image, channels=[0, 0], diameter=30, compute_masks=bool(weights))[0]
        io.imsave(str(folder / "peer.tif"), masks if weights else np.zeros(image.shape, np.uint16))
        return 0

    return job


def sam(folder, precision):
    from transformers import Sam2Model, Sam2Processor

    name, dtype = "facebook/sam2.1-hiera-tiny", getattr(torch, precision)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = Sam2Model.from_pretrained(name, dtype=dtype).to(device)
    processor, cases = Sam2Processor.from_pretrained(name), dict(np.load(folder / "clicks.npz"))

    @torch.inference_mode()
    def job(turn):
        index = turn % len(cases["frames"])
        inputs = processor(
            np.repeat(cases["frames"][index], 3, axis=-1),
            input_points=[[[cases["clicks"][index].tolist()]]],
            input_labels=[[[1]]],
            return_tensors="pt",
        )
        masks = model(**inputs.to(device, dtype), multimask_output=False).pred_masks.float().cpu()
        return processor.post_process_masks(masks, inputs["original_sizes"])[0][0, 0].numpy()

    return job
