"""An audit and a prediction as one would write them with stock open_clip, scikit-learn and cleanlab."""

import sys
from pathlib import Path

import open_clip
import torch
from PIL import Image

BATCH_SIZE = 8


@torch.inference_mode()
def main(pretrained, command, input_path):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, _, transform = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", pretrained or None, device=device)
    paths = sorted(Path(input_path).rglob("*.jpg")) if command == "audit" else [Path(input_path)]
    batches = (paths[start : start + BATCH_SIZE] for start in range(0, len(paths), BATCH_SIZE))
    pixels = (torch.stack([transform(Image.open(path)) for path in batch]).to(device) for batch in batches)
    features = torch.cat([model.eval().encode_image(batch, normalize=True) for batch in pixels])
    if command == "predict":
        text = model.encode_text(open_clip.tokenize(["a photo of a cat.", "a photo of a dog."]).to(device), True)
        print((100 * features @ text.T).softmax(1))
        return

    import numpy as np
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    _, labels, sizes = np.unique([path.parent.name for path in paths], return_inverse=True, return_counts=True)
    probabilities = cross_val_predict(
        LogisticRegression(alpha=0.1), features.cpu().numpy(), labels, cv=min(5, sizes.min()), method="predict_proba"
    )
    print(find_label_issues(labels, probabilities, n_jobs=1).sum())


if __name__ == "__main__":
    main(*sys.argv[1:])
