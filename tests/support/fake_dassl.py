"""A fake of the part of Dassl that `noisyprompt.dassl` uses, with the faults that its launcher patches.

With `NOISYPROMPT_TEST_DASSL` set, the tests that use it also run on the real one.
"""

import random
import sys
import time
from collections import OrderedDict
from pathlib import Path
from types import ModuleType

import torch
from PIL import Image
from torch.optim.lr_scheduler import CosineAnnealingLR, _LRScheduler
from torch.utils.data import DataLoader, RandomSampler, SequentialSampler
from torchvision.transforms.functional import to_tensor
from yacs.config import CfgNode


class Registry:
    def __init__(self):
        self._obj_map = {}

    def _do_register(self, name, obj, force=False):
        if name in self._obj_map and not force:
            raise KeyError(name)
        self._obj_map[name] = obj

    def register(self, obj):
        self._do_register(obj.__name__, obj)

    def get(self, name):
        return self._obj_map[name]

    def registered_names(self):
        return list(self._obj_map)


DATASET_REGISTRY, TRAINER_REGISTRY = Registry(), Registry()
_C = CfgNode({"DATALOADER": {"TRAIN_X": {"N_DOMAIN": 0, "N_INS": 16}}})


def get_cfg_default():
    return _C.clone()


def build_dataset(cfg):
    return DATASET_REGISTRY.get(cfg.DATASET.NAME)(cfg)


def build_trainer(cfg):
    return TRAINER_REGISTRY.get(cfg.TRAINER.NAME)(cfg)


class Datum:
    def __init__(self, impath="", label=0, domain=0, classname=""):
        self._impath, self._label, self._domain, self._classname = impath, label, domain, classname

    impath = property(lambda self: self._impath)
    label = property(lambda self: self._label)
    domain = property(lambda self: self._domain)
    classname = property(lambda self: self._classname)


class DatasetBase:
    def __init__(self, train_x=None, train_u=None, val=None, test=None):
        self._train_x, self.train_u, self.val, self.test = train_x, train_u, val, test
        self.lab2cname = dict(sorted((item.label, item.classname) for item in train_x))
        self.classnames, self.num_classes = list(self.lab2cname.values()), max(self.lab2cname) + 1

    train_x = property(lambda self: self._train_x)


class DatasetWrapper:
    def __init__(self, cfg, data_source):
        self.cfg, self.data_source = cfg, data_source

    def __len__(self):
        return len(self.data_source)

    def __getitem__(self, index):
        item = self.data_source[index]
        image = to_tensor(Image.open(item.impath).convert("RGB").resize(self.cfg.INPUT.SIZE))
        return {"img": image, "label": item.label, "domain": item.domain, "impath": item.impath, "index": index}


def build_sampler(sampler_type, cfg=None, data_source=None, batch_size=32, n_domain=0, n_ins=16):
    return {"RandomSampler": RandomSampler, "SequentialSampler": SequentialSampler}[sampler_type](data_source)


class DataManager:
    def __init__(self, cfg):
        def build_loader(items, options, is_train=False):
            sampler = build_sampler(options.SAMPLER, data_source=items)
            drop_last = is_train and len(items) >= options.BATCH_SIZE
            return DataLoader(DatasetWrapper(cfg, items), options.BATCH_SIZE, sampler=sampler, drop_last=drop_last)

        self.dataset = dataset = build_dataset(cfg)
        self.train_loader_x, self.train_loader_u = build_loader(dataset.train_x, cfg.DATALOADER.TRAIN_X, True), None
        self.val_loader = build_loader(dataset.val, cfg.DATALOADER.TEST) if dataset.val else None
        self.test_loader = build_loader(dataset.test, cfg.DATALOADER.TEST)
        self.num_classes, self.num_source_domains, self.lab2cname = dataset.num_classes, 0, dataset.lab2cname


class _BaseWarmupScheduler(_LRScheduler):
    """Its constructor passes an argument that torch has removed, and its state holds the object `successor`."""

    def __init__(self, optimizer, successor, warmup_epoch):
        self.successor, self.warmup_epoch = successor, warmup_epoch
        super().__init__(optimizer, -1, False)

    def get_lr(self):
        return [1e-5 if self.last_epoch < self.warmup_epoch else rate for rate in self.base_lrs]

    def step(self, epoch=None):
        (super() if self.last_epoch < self.warmup_epoch else self.successor).step()


def build_lr_scheduler(optimizer, optim_cfg):
    cosine = CosineAnnealingLR(optimizer, optim_cfg.MAX_EPOCH)
    return _BaseWarmupScheduler(optimizer, cosine, optim_cfg.WARMUP_EPOCH) if optim_cfg.WARMUP_EPOCH > 0 else cosine


def set_random_seed(seed):
    random.seed(seed)
    torch.manual_seed(seed)


class Logger:
    def __init__(self, fpath=None):
        self.console, self.file = sys.stdout, fpath and Path(fpath).open("w")  # noqa: SIM115

    def write(self, msg):
        self.console.write(msg)
        self.file.write(msg)

    def flush(self):
        self.file.flush()


def setup_logger(output=None):
    (path := Path(output, "log.txt")).parent.mkdir(parents=True, exist_ok=True)
    sys.stdout = Logger(f"{path}{time.strftime('-%Y-%m-%d-%H-%M-%S')}" if path.exists() else str(path))


class TrainerBase:
    def __init__(self):
        self._models, self._optims, self._scheds = OrderedDict(), OrderedDict(), OrderedDict()

    def register_model(self, name="model", model=None, optim=None, sched=None):
        self._models[name], self._optims[name], self._scheds[name] = model, optim, sched

    def get_model_names(self, names=None):
        return list(self._models)

    def set_model_mode(self, mode="train", names=None):
        for model in self._models.values():
            model.train(mode == "train")

    def update_lr(self, names=None):
        for scheduler in filter(None, self._scheds.values()):
            scheduler.step()

    def model_zero_grad(self, names=None):
        for optimizer in filter(None, self._optims.values()):
            optimizer.zero_grad()

    def model_update(self, names=None):
        for optimizer in filter(None, self._optims.values()):
            optimizer.step()

    def model_backward_and_update(self, loss, names=None):
        self.model_zero_grad(names)
        loss.backward()
        self.model_update(names)

    def save_model(self, epoch, directory, is_best=False, val_result=None, model_name=""):
        for name, model in self._models.items():
            parts = {"state_dict": model, "optimizer": self._optims[name], "scheduler": self._scheds[name]}
            (path := Path(directory, name, f"model.pth.tar-{epoch + 1}")).parent.mkdir(parents=True, exist_ok=True)
            torch.save({key: part.state_dict() for key, part in parts.items()} | {"epoch": epoch + 1}, path)

    def resume_model_if_exist(self, directory):
        epoch = 0
        for name, model in self._models.items():
            for path in sorted(Path(directory, name).glob("model.pth.tar-*"))[-1:]:
                checkpoint = torch.load(str(path), map_location="cpu")
                model.load_state_dict(checkpoint["state_dict"])
                self._optims[name].load_state_dict(checkpoint["optimizer"])
                self._scheds[name].load_state_dict(checkpoint["scheduler"])
                epoch = checkpoint["epoch"]
        return epoch


class TrainerX(TrainerBase):
    def __init__(self, cfg):
        super().__init__()
        self.check_cfg(cfg)
        self.cfg, self.device, self.output_dir = cfg, torch.device("cpu"), cfg.OUTPUT_DIR
        self.epoch, self.start_epoch, self.max_epoch = 0, 0, cfg.OPTIM.MAX_EPOCH
        self.build_data_loader()
        self.build_model()

    def check_cfg(self, cfg):
        pass

    def build_data_loader(self):
        self.dm = DataManager(self.cfg)
        vars(self).update({name: value for name, value in vars(self.dm).items() if name != "dataset"})

    def get_current_lr(self, names=None):
        return next(iter(self._optims.values())).param_groups[0]["lr"]

    def parse_batch_train(self, batch):
        return tuple(batch[key].to(self.device) for key in ("img", "label", "domain"))

    def parse_batch_test(self, batch):
        return tuple(batch[key].to(self.device) for key in ("img", "label"))

    def model_inference(self, input):
        return self.model(input)

    def train(self):
        self.before_train()
        for self.epoch in range(self.start_epoch, self.max_epoch):  # noqa: B020
            self.before_epoch()
            self.run_epoch()
            self.after_epoch()
        self.after_train()

    def before_train(self):
        self.start_epoch = self.resume_model_if_exist(self.cfg.RESUME or self.output_dir)

    def before_epoch(self):
        pass

    def run_epoch(self):
        self.set_model_mode("train")
        self.num_batches = len(self.train_loader_x)
        for self.batch_idx, batch in enumerate(self.train_loader_x):  # noqa: B020
            self.forward_backward(batch)

    def after_epoch(self):
        if self.cfg.TRAIN.CHECKPOINT_FREQ == 1 or self.epoch + 1 == self.max_epoch:
            self.save_model(self.epoch, self.output_dir)

    def after_train(self):
        print("Finish training")
        self.test()

    @torch.no_grad()
    def test(self, split=None):
        self.set_model_mode("eval")
        batches = map(self.parse_batch_test, self.test_loader)
        is_correct = torch.cat([self.model_inference(images).argmax(1) == labels for images, labels in batches])
        accuracy = 100 * is_correct.float().mean().item()
        print(f"=> result\n* accuracy: {accuracy:.1f}%")
        return accuracy


# The names that each module of the real Dassl must have too.
MODULE_CONTENTS = {
    "dassl": (),
    "dassl.config": ("get_cfg_default",),
    "dassl.config.defaults": ("_C",),
    "dassl.data": ("DataManager",),
    "dassl.data.data_manager": ("DatasetWrapper",),
    "dassl.data.datasets": ("DATASET_REGISTRY", "DatasetBase", "Datum", "build_dataset"),
    "dassl.data.samplers": ("build_sampler",),
    "dassl.engine": ("TRAINER_REGISTRY", "TrainerBase", "TrainerX", "build_trainer"),
    "dassl.optim": ("build_lr_scheduler",),
    "dassl.optim.lr_scheduler": ("_BaseWarmupScheduler",),
    "dassl.utils": ("Logger", "Registry", "set_random_seed", "setup_logger"),
}

if __name__ == "dassl":  # This file has been copied to `dassl.py`.
    for module_name, names in list(MODULE_CONTENTS.items())[1:]:
        sys.modules[module_name] = module = ModuleType(module_name)
        vars(module).update({name: globals()[name] for name in names})
        parent_name, _, child_name = module_name.rpartition(".")
        setattr(sys.modules[parent_name], child_name, module)
