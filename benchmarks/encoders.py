"""Each encoder's throughput, compared with the stock fp32 model and the installed inference runtimes."""

import warnings
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from timing import print_measurement, time_call

from noisyprompt.encoders.backbone import open_encoder
from noisyprompt.encoders.features import IMAGES_PER_BATCH
from noisyprompt.encoders.pixels import Normalizer
from noisyprompt.encoders.protocol import OUTPUT, EncoderOptions

# A runtime is accurate if the mean cosine similarity of its features to the stock fp32 features is at least this.
MIN_COSINE = 0.999
TIMING_ROUNDS = 5


def load_stock_model(context, name):
    import open_clip
    import timm

    if context.random_weights:
        model = context.load_stock_clip("vit_b32").visual
    elif name == "dinov2_s":
        model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224)
    else:
        model = (
            context.load_stock_clip("vit_b32")
            if name == "ViT-B/32"
            else open_clip.create_model("ViT-B-16-SigLIP2", "webli")
        ).visual
    return model.eval().requires_grad_(False)


def build_runtimes(model, pixels, directory):
    """Return a function for each runtime, by name, that encodes `pixels` with `model`."""
    runtimes = {"stock fp32": lambda: model(pixels)}
    runtimes["stock bf16"] = torch.autocast(pixels.device.type, torch.bfloat16)(runtimes["stock fp32"])
    if not pixels.is_cpu:
        return runtimes
    warnings.simplefilter("ignore")
    torch.backends.mha.set_fastpath_enabled(False)  # The fused attention operator cannot be exported to ONNX.
    torch.onnx.export(model, (pixels,), onnx_path := directory / "stock.onnx", input_names=["pixels"], verbose=False)
    if find_spec("openvino"):
        import openvino

        compiled = openvino.compile_model(onnx_path, "CPU", {"INFERENCE_NUM_THREADS": torch.get_num_threads()})
        runtimes["OpenVINO"] = lambda: torch.from_numpy(compiled(pixels.numpy())[0])
    if find_spec("onnxruntime"):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        # Otherwise onnxruntime's idle threads spin, and slow the runtime that is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        session = onnxruntime.InferenceSession(onnx_path, options)
        runtimes["onnxruntime"] = lambda: torch.from_numpy(session.run(None, {"pixels": pixels.numpy()})[0])
    torch.backends.mha.set_fastpath_enabled(True)
    return runtimes


@torch.no_grad()
def compare_runtimes(context, name):
    """Print the throughput of the encoder `name` in each runtime, and noisyprompt's ratio to the fastest."""
    encoder = open_encoder(
        context.get_backbone("vit_b32") if context.random_weights else name, EncoderOptions("amp")
    ).encoder
    low_resolution_images = torch.rand(
        IMAGES_PER_BATCH[encoder.device.type], 3, 14, 14, generator=torch.Generator().manual_seed(0)
    )
    images = (255 * F.interpolate(low_resolution_images, 224, mode="bilinear")).permute(0, 2, 3, 1).byte().contiguous()
    pixels = Normalizer(encoder.preprocessing["mean"], encoder.preprocessing["std"], encoder.device)(
        images
    ).contiguous()
    runtimes = build_runtimes(load_stock_model(context, name).to(encoder.device), pixels, context.directory)
    runtimes["noisyprompt"] = lambda: encoder.encode_images(images)[OUTPUT]
    outputs = {runtime_name: encode().float() for runtime_name, encode in runtimes.items()}
    # The runtimes are interleaved within each round, because the machine's speed drifts.
    round_seconds = torch.tensor(
        [[time_call(encode, 1, warmup_repeats=0) for encode in runtimes.values()] for _ in range(TIMING_ROUNDS)]
    )
    throughputs = dict(zip(runtimes, (len(images) / round_seconds.median(0).values).tolist(), strict=True))
    cosines = {
        runtime_name: float(F.cosine_similarity(output, outputs["stock fp32"]).mean())
        for runtime_name, output in outputs.items()
    }
    for runtime_name, throughput in throughputs.items():
        print_measurement(f"{name}, {runtime_name} (cosine {cosines[runtime_name]:.5f})", throughput, "images/s")
    best_baseline_throughput = max(
        throughput
        for runtime_name, throughput in throughputs.items()
        if runtime_name != "noisyprompt" and cosines[runtime_name] >= MIN_COSINE
    )
    print_measurement(
        f"{name}, throughput ratio to the fastest accurate runtime",
        throughputs["noisyprompt"] / best_baseline_throughput,
        "",
        lower_bound=0.9,
    )


def measure_encoders(context):
    """Compare the runtimes of the default encoders and of `siglip2_b16`, at `amp`, the precision for users' data."""
    for name in ("ViT-B/32",) if context.random_weights else ("ViT-B/32", "dinov2_s", "siglip2_b16"):
        compare_runtimes(context, name)


@torch.no_grad()
def measure_cold_audit(context):
    """Time `audit` with an empty cache, compared with only the forward passes of the two stock fp32 models."""
    dataset = context.write_images(
        "audit", context.read_class_names("oxford_pets")[:20], {"train": context.select_size(100, 4)}
    )
    pixels = torch.randn(16, 3, 224, 224)
    models = [load_stock_model(context, name) for name in ("ViT-B/32", "dinov2_s")]
    stock_seconds = sum(time_call(lambda model=model: model(pixels), 7) for model in models) * 2000 / len(pixels)
    context.clear_cache()
    audit_seconds, peak_memory_gb = context.time_audit(dataset, context.reset_output_directory())
    print_measurement(
        f"Audit of 2,000 images: {audit_seconds:.1f} s, {peak_memory_gb:.1f} GB; ratio to stock {stock_seconds:.0f} s",
        audit_seconds / stock_seconds,
        "",
        upper_bound=0.334,
    )
    print_measurement(
        "  second audit, full cache",
        context.time_audit(dataset, context.reset_output_directory())[0],
        "s",
    )
