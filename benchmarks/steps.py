"""One training step and image encoding, in this process."""

from functools import partial

import torch
from dense import make_dense_step
from timing import print_measurement, time_call
from torch.utils.flop_counter import FlopCounterMode

from noisyprompt._internal.devices import select_device
from noisyprompt.config.run_config import build_config
from noisyprompt.data.classes import build_classes
from noisyprompt.denoise.losses import Labels
from noisyprompt.encoders.optimized_encoder import ClipEncoder
from noisyprompt.encoders.protocol import EncoderOptions
from noisyprompt.encoders.sources import locate_model
from noisyprompt.models import layers
from noisyprompt.training.batches import Batch
from noisyprompt.training.factory import build_model
from noisyprompt.training.trainer import Trainer


def load_clip(backbone, precision):
    """Return a new `Clip`, not the shared one, because some measurements build its towers without oneDNN."""
    return ClipEncoder(locate_model(backbone), select_device(), EncoderOptions(precision)).clip


def make_training_step(context, name, backbone, names, settings=()):
    """Return the trainer's own `forward_backward` on one synthetic batch."""
    config = build_config(
        {"DATASET.NAME": "demo", "TRAINER.NAME": name, "MODEL.BACKBONE.NAME": context.get_backbone(backbone)}
        | dict(settings)
    )
    trainer = Trainer(config.to_node())
    trainer.model = model = build_model(config, build_classes(tuple(names), "{}"))
    size, device = config.dataloader.train_x.batch_size, model.clip.device
    images = torch.randn(size, 3, 224, 224, device=device)
    if model.image_input != "pixels":
        images = model.source.encode_pixels(images[:1], patches=model.image_input == "patches").repeat_interleave(
            size, 0
        )
    target = torch.randint(len(names), (size,), device=device)
    return lambda: trainer.forward_backward(Batch(images, Labels(target, target > 0, target, target)))


def measure_steps(context):
    """Time a training step on Caltech101's classes, compared with the dense baseline."""
    names, on_cpu = context.read_class_names("caltech101"), not torch.cuda.is_available()
    cases = [
        (["PoND"], "COOP", "rn50", {}, 28),
        (["NAMVP"], "NAMVP", "rn50", {"views": 8}, 20),
        (["MaPLe", "PromptSRC"], None, "vit_b32", {"batch_size": 4, "images": "prompted"}, 5),
    ]
    for trainers, node, backbone, options, target_speedup in cases:
        repeats = (1, 0) if on_cpu and "views" in options else (2, 1)
        dense_seconds = time_call(make_dense_step(context.load_stock_clip(backbone), names, **options), *repeats)
        print_measurement(f"{trainers[0]} step, dense", 1000 * dense_seconds, "ms")
        for name, precision in ((name, precision) for name in trainers for precision in ("fp16", "fp32")):
            step_seconds = time_call(
                make_training_step(context, name, backbone, names, {f"TRAINER.{node or name.upper()}.PREC": precision})
            )
            print_measurement(
                f"{name} step, PREC {precision}: {1000 * step_seconds:.4g} ms",
                dense_seconds / step_seconds,
                "x",
                lower_bound=on_cpu and target_speedup,
            )


def measure_shapes(context):
    """Time steps with other class names and prompt layouts. The time should be linear in the number of classes."""
    name_lists = [context.read_class_names("imagenet", step) for step in (100, 10, 1)]
    class_names_by_case = {f"{len(names)} classes": names for names in name_lists}
    class_names_by_case["196 long names"] = context.read_class_names("stanford_cars")
    for name, backbone in (("PoND", "rn50"), ("NAMVP", "rn50"), ("PoNDMaPLe", "vit_b16")):
        for case_name, names in class_names_by_case.items():
            print_measurement(
                f"{name} step, {backbone}, {case_name}",
                1000 * time_call(make_training_step(context, name, backbone, names), 3),
                "ms",
            )
    for key, value in (("CLASS_TOKEN_POSITION", "middle"), ("CSC", True)):
        step = make_training_step(context, "PoND", "rn50", name_lists[1], {f"TRAINER.COOP.{key}": value})
        print_measurement(f"PoND step, rn50, 100 classes, {key} {value}", 1000 * time_call(step, 3), "ms")


def count_flops(make_action):
    """Count the FLOPs of the function that `make_action` returns. The counter does not support oneDNN."""
    with layers.disable_onednn():
        action = make_action()
        with FlopCounterMode(display=False) as counter:
            action()
    return counter.get_total_flops()


def measure_rates(context):
    """Measure the towers' FLOP rate, as a percentage of the machine's best matrix multiplication in the same dtype."""
    from noisyprompt.models import tokens
    from noisyprompt.models.text_tower import TextEncoder
    from noisyprompt.prompts.coop import build_prompt_tokens

    device, peak_flop_rates = select_device(), {}
    matrix_size = context.select_size(8192 if device.type == "cuda" else 2048, 64)
    for dtype in (torch.float32, torch.bfloat16, *[torch.float16] * (device.type == "cuda")):
        matrix = torch.randn(matrix_size, matrix_size, device=device, dtype=dtype)
        multiplications = (lambda m=matrix: m @ m, lambda m=matrix, layer=layers.Linear(matrix): layer(m))  # noqa: B008
        peak_flop_rates[dtype] = 2 * matrix_size**3 / min(time_call(multiply, 1) for multiply in multiplications * 20)
        print_measurement(f"matrix multiplication, {dtype}", peak_flop_rates[dtype] / 1e9, "GFLOP/s")

    def make_text_step(precision):
        tower = load_clip(context.get_backbone("rn50"), precision).text_tower
        encoder = TextEncoder(
            tower,
            [
                build_prompt_tokens(name, tokens.make_placeholder_ids(0, 16))
                for name in context.read_class_names("caltech101")
            ],
        )
        vectors = torch.zeros(1, 16, tower.width, device=device, requires_grad=True)
        return lambda: encoder(vectors).sum().backward()

    for precision in ("fp16", "fp32") if device.type == "cpu" else ():
        rate = count_flops(lambda p=precision: make_text_step(p)) / time_call(make_text_step(precision), 9)
        print_measurement(
            f"text step, PREC {precision}",
            100 * rate / peak_flop_rates[load_clip(context.get_backbone("rn50"), precision).dtype],
            "%",
            lower_bound=80,
        )

    images = torch.randn(8 if device.type == "cpu" else 128, 3, 224, 224, device=device)
    for backbone in ("rn50", "vit_b32", "vit_b16"):
        dtype = torch.float32 if device.type == "cpu" else torch.float16
        stock_model = context.load_stock_clip(backbone).to(device, dtype)
        print_measurement(
            f"{backbone}, stock open_clip",
            len(images) / time_call(lambda s=stock_model, d=dtype: s.encode_image(images.to(d)), 3),
            "images/s",
        )

        def make_forward_pass(backbone=backbone):
            return partial(load_clip(context.get_backbone(backbone), "fp32").image_tower, images)

        flops = count_flops(make_forward_pass)
        for precision in ("fp16", "amp") if device.type == "cpu" else ("fp16",):
            clip = load_clip(context.get_backbone(backbone), precision)
            seconds = time_call(lambda c=clip: c.image_tower(images), 3)
            title = f"{backbone}, PREC {precision}: {len(images) / seconds:.0f} images/s"
            print_measurement(
                title,
                100 * flops / seconds / peak_flop_rates[clip.image_dtype],
                "%",
                lower_bound=device.type == "cpu" and 80,
            )
