"""KernelEM's options. Free of torch."""

from dataclasses import dataclass

from noisyprompt._internal.errors import UserError


@dataclass(frozen=True)
class KernelEMOptions:
    """One set of defaults serves all data. In a config, each is a key under `TRAINER.KERNELEM`, in capitals."""

    # Whether the encoders' middle layers vote too.
    middle_layers: bool = True
    # Whether the class names count, where an encoder reads text.
    text: bool = True
    rounds: int = 15
    # The kernel is `exp(sharpness * (cosine - 1))`.
    sharpness: float = 0.5
    ridge: float = 0.15
    # Up to this many samples the kernel is exact. Past it, its linear part is, and the rest comes from landmarks.
    max_exact: int = 3072
    landmarks: int = 1024
    # Past this many images, the others are judged by a fit to this many.
    max_voters: int = 32768

    def __post_init__(self) -> None:
        limits = {"rounds": (1, 1000), "sharpness": (0.01, 20), "ridge": (0.001, 1000), "max_exact": (0, 30_000)}
        limits |= {"landmarks": (1, 10_000), "max_voters": (100, 1_000_000)}
        for name, (lowest, highest) in limits.items():
            if not lowest <= (value := getattr(self, name)) <= highest:
                raise UserError(f"KernelEM's {name.upper()} is {value}, but must be from {lowest:,} to {highest:,}.")
