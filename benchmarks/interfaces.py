"""One run through each interface, and `describe`, as whole processes."""

import http.server
import json
import sys
import threading
import time

from context import CHECKOUT
from timing import print_process_time, time_process

RUN_COOP_SCRIPT = (
    "import os, runpy, sys; os.chdir(sys.argv.pop(1)); import noisyprompt.dassl; "
    "runpy.run_path('train.py', run_name='__main__')"
)
RESPONSE_DELAY_SECONDS = 0.05


def measure_interfaces(context):
    """Time PoND through each interface: ten epochs on 160 images of 10 classes, with a full cache."""
    dataset, backbone, output = (
        str(context.write_small_dataset()),
        context.get_backbone("rn50"),
        str(context.reset_output_directory()),
    )
    settings = {"DATASET.NUM_SHOTS": 16, "DATASET.NOISE_RATE": 0.5, "OPTIM.MAX_EPOCH": context.select_size(10, 1)}
    pairs = [argument for pair in settings.items() for argument in pair]
    flags = "--trainer", "PoND", "--backbone", backbone, "--seed", 1, "--output-dir", output
    coop_flags = *flags, "--root", dataset, "--config-file", CHECKOUT / "configs/trainers/PoND/rn50.yaml"
    coop_flags += "DATASET.NAME", "OwnData", *pairs
    fit_call = f"fit({dataset!r}, trainer='PoND', backbone={backbone!r}, output_dir={output!r}, settings={settings})"
    commands = {
        "noisyprompt train": ("noisyprompt", "train", dataset, *flags, *pairs),
        "pond.sh": ("bash", CHECKOUT / "scripts/pond.sh", dataset, backbone, 16, 0.5, *pairs),
        "train.py": (sys.executable, CHECKOUT / "train.py", *coop_flags),
        "fit in Python": (sys.executable, "-c", f"import noisyprompt; noisyprompt.{fit_call}"),
    }
    if context.coop_checkout:
        commands["CoOp's train.py"] = sys.executable, "-c", RUN_COOP_SCRIPT, context.coop_checkout, *coop_flags
    time_process(*commands["noisyprompt train"])
    for interface_name, arguments in commands.items():
        print_process_time(interface_name, *arguments, SEEDS=1, OUTPUT=context.reset_output_directory())


class _Endpoint(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        time.sleep(RESPONSE_DELAY_SECONDS)
        content = json.dumps({"items": [f"trait {index}" for index in range(6)]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"choices": [{"message": {"content": content}, "finish_reason": "stop"}]}).encode())

    def log_message(self, *arguments):
        pass


def measure_describe(context):
    """Time `describe` on a loopback endpoint with a fixed delay: two requests per class, four concurrently."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Endpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = "--model", "any", "--base-url", f"http://127.0.0.1:{server.server_port}/v1"
        for names in (context.read_class_names("imagenet", step) for step in context.select_size((100, 10, 1), (100,))):
            dataset = context.write_images(f"described{len(names)}", names, {"train": 1}, (8, 8))
            title = f"describe, {len(names)} classes, {len(names) * RESPONSE_DELAY_SECONDS / 2:.1f} s of it waiting"
            arguments = (
                "noisyprompt",
                "describe",
                dataset,
                *endpoint,
                "--output",
                context.reset_output_directory() / "descriptions.json",
            )
            print_process_time(title, *arguments, NO_PROXY="127.0.0.1", OPENAI_API_KEY="")
        server.shutdown()
