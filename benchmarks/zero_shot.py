"""Zero-shot accuracy of the human, description and synonym prompts, by PoND's Eq. 1."""

import argparse

import torch

from noisyprompt.config.run_config import build_config
from noisyprompt.config.settings import parse_pairs
from noisyprompt.data.descriptions import FIXED_PROMPT_KINDS
from noisyprompt.encoders.class_text import encode_fixed_prompts
from noisyprompt.training.run import create_run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("pairs", nargs="*", metavar="KEY VALUE")
    args = parser.parse_args()
    run = create_run(
        build_config({"DATASET.NAME": args.dataset, "TRAINER.NAME": "ZeroshotCLIP"} | parse_pairs(args.pairs))
    )
    task, source = run.task, run.backbone.get_clip_source()
    images = source.get_image_features(task.dataset.get_samples(task.dataset.test.paths))["output"]
    images = source.clip.logit_scale * images.to(source.clip.device)
    for kind in FIXED_PROMPT_KINDS:
        if (text_features := encode_fixed_prompts(source, task.classes, task.descriptions, kind)) is not None:
            predicted = sum((images @ features.T).softmax(1) for features in text_features).argmax(1).cpu()
            print(f"{kind}: {100 * (predicted == torch.tensor(task.dataset.test.labels)).float().mean():.2f}")


if __name__ == "__main__":
    main()
