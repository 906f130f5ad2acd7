"""`noisyprompt export`: write a finished run as an ONNX model or an open_clip classifier."""

import argparse
import json

from noisyprompt.exporting.run import FORMATS, export


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_dir", metavar="RUN_DIR", help="the directory of a finished run")
    parser.add_argument(
        "--format",
        choices=FORMATS,
        default="onnx",
        help="onnx (default): the whole model. open_clip: a learned prompt's text features",
    )
    parser.add_argument("--output", metavar="PATH", help="a new file (default: one in RUN_DIR)")


def run_command(args: argparse.Namespace) -> None:
    (model_path, *weight_paths), metadata = export(args.run_dir, args.format, output=args.output)
    print(f"Wrote {model_path}, whose metadata says:")
    for key, value in metadata.items():
        print(f"  {key}: {json.dumps(value, ensure_ascii=False)}")
    if "inputs" in metadata:
        print("Each input is RGB as uint8 [batch, height, width, 3]: resized, then center-cropped to `size`.")
    for path in weight_paths:
        print(f"Its weights are in {path}. Keep that file beside it, under the same name.")
