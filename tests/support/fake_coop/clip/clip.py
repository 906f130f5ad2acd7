"""The two names of OpenAI's `clip.clip` that a project's trainers use to find the weights."""

_MODELS = {"RN50": "unreachable/RN50.pt"}


def _download(url, root=None):
    raise ConnectionError(url)
