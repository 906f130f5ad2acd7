"""The entry point of a fake CoOp checkout. Like the real one, it does not import noisyprompt."""

import argparse

import components  # noqa: F401
from dassl.config import get_cfg_default
from dassl.engine import build_trainer
from dassl.utils import set_random_seed, setup_logger
from yacs.config import CfgNode

parser = argparse.ArgumentParser()
for flag in ("--trainer", "--output-dir", "--config-file", "--model-dir", "--load-epoch"):
    parser.add_argument(flag)
parser.add_argument("--eval-only", action="store_true", help=r"100\% of Python 3.14's parsers reject this string")
parser.add_argument("pairs", nargs=argparse.REMAINDER)
args = parser.parse_args()

cfg = get_cfg_default()
cfg.TRAINER.LINEAR = CfgNode({"SCALE": 1})
if args.config_file:
    cfg.merge_from_file(args.config_file)
cfg.merge_from_list(["TRAINER.NAME", args.trainer, "OUTPUT_DIR", args.output_dir, *args.pairs])
cfg.freeze()
set_random_seed(cfg.SEED)
setup_logger(cfg.OUTPUT_DIR)
print(*(f"{name}: {value}" for name, value in vars(args).items()), sep="\n")
print(f"************\n** Config **\n************\n{cfg}\nCollecting env info ...")

trainer = build_trainer(cfg)
if args.eval_only:
    trainer.load_model(args.model_dir, epoch=args.load_epoch)
    trainer.test()
else:
    trainer.train()
