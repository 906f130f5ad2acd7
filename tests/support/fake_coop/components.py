"""The dataset and the trainers of a fake CoOp checkout, which use Python and torch as the real one does."""

import pickle
import random
from pathlib import Path

import torch
import torch.nn.functional as F
from clip import clip
from dassl.data.datasets import DATASET_REGISTRY, DatasetBase, Datum
from dassl.engine import TRAINER_REGISTRY, TrainerX
from dassl.optim import build_lr_scheduler


class ClassDirectories(DatasetBase):
    """Samples its shots from the global generator, and shares its item objects between `train_x` and `val`."""

    def __init__(self, cfg):
        def read_items_by_class(split):
            return [
                [Datum(str(path), label, classname=directory.name) for path in sorted(directory.iterdir())]
                for label, directory in enumerate(sorted(Path(cfg.DATASET.ROOT, split).iterdir()))
            ]

        shots = cfg.DATASET.NUM_SHOTS
        groups = [random.sample(items, shots) if shots > 0 else items for items in read_items_by_class("train")]
        train = [item for items in groups for item in items]
        super().__init__(train, val=train, test=[item for items in read_items_by_class("test") for item in items])


class PickledShots(ClassDirectories):
    """Caches its shots in the working directory."""

    def __init__(self, cfg):
        super().__init__(cfg)
        if not (path := Path("shots.pkl")).exists():
            path.write_bytes(pickle.dumps({"train": self.train_x}, pickle.HIGHEST_PROTOCOL))
        with path.open("rb") as file:
            self._train_x = pickle.load(file)["train"]


class Linear(TrainerX):
    """Classifies by mean color. `steps` records each step's epoch, learning rate, sample indices and labels."""

    def build_model(self):
        layers = torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, self.num_classes)
        self.model, self.steps = torch.nn.Sequential(*layers).to(self.device), []
        self.optim = torch.optim.SGD(self.model.parameters(), self.cfg.OPTIM.LR, momentum=0.9)
        self.register_model("linear", self.model, self.optim, build_lr_scheduler(self.optim, self.cfg.OPTIM))

    def forward_backward(self, batch):
        images, labels, _ = self.parse_batch_train(batch)
        self.steps.append((self.epoch, self.get_current_lr(), batch["index"].tolist(), labels.tolist()))
        self.model_backward_and_update(loss := F.cross_entropy(self.model(images), labels))
        if self.batch_idx + 1 == self.num_batches:
            self.update_lr()
        return {"loss": loss.item()}

    def load_model(self, directory, epoch=None):
        self.model.load_state_dict(torch.load(f"{directory}/linear/model.pth.tar-{epoch}")["state_dict"])


class ClipLinear(Linear):
    """Also loads CLIP's weights."""

    def build_model(self):
        weights = torch.jit.load(clip._download(clip._MODELS["RN50"]), map_location="cpu").eval().state_dict()
        print(f"CLIP's logit_scale is {weights['logit_scale'].cuda().half().item()}")
        super().build_model()


for dataset_class in (ClassDirectories, PickledShots):
    DATASET_REGISTRY.register(dataset_class)
for trainer_class in (Linear, ClipLinear):
    TRAINER_REGISTRY.register(trainer_class)
