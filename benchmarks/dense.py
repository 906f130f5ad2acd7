"""The dense baseline of a training step: stock open_clip on all 77 tokens of every class, as upstream computes it."""

import open_clip
import torch
import torch.nn.functional as F


def make_dense_step(model, class_names, *, batch_size=32, views=1, images=None):
    """Return a function for one step of `model` on `class_names`: in fp32 on a CPU, and in fp16 on a GPU.

    `images` is None for precomputed features, `frozen` to encode a batch as CoOp does, and `prompted` to pass gradients
    through the image tower too. The `views` run one at a time, because together they do not fit in memory.
    A method's extra work (transport, coupling, a teacher) is omitted, which favors the baseline.
    """
    device, dtype = ("cuda", torch.float16) if torch.cuda.is_available() else ("cpu", torch.float32)
    model = model.to(device, dtype)
    token_ids = open_clip.tokenize([f"{'X ' * 16}{name.replace('_', ' ')}." for name in class_names]).to(device)
    context = (0.02 * torch.randn(16, model.token_embedding.embedding_dim, device=device, dtype=dtype)).requires_grad_()
    optimizer = torch.optim.SGD([context], 0.002, 0.9)
    pixels = torch.randn(batch_size, 3, 224, 224, device=device, dtype=dtype, requires_grad=images == "prompted")
    precomputed_features = torch.randn(batch_size, model.text_projection.shape[1], device=device, dtype=dtype)
    labels = torch.randint(len(class_names), (batch_size,), device=device)

    def insert_context(module, inputs, embedded):
        return torch.cat([embedded[:, :1], context.expand(len(token_ids), -1, -1), embedded[:, 17:]], 1)

    def run_step():
        with model.token_embedding.register_forward_hook(insert_context):
            for _ in range(views):
                features = F.normalize(model.encode_image(pixels) if images else precomputed_features)
                F.cross_entropy(100 * features @ model.encode_text(token_ids, normalize=True).T, labels).backward()
        optimizer.step()
        optimizer.zero_grad()

    return run_step
