"""Our attention behind the switches that diffusers and transformers already have."""

from ..hosts import diffusers, transformers
from ..support.forks import LOADING


def register() -> None:
    """Adds "samebits" to diffusers' attention backends and transformers' implementations.

    It has the bytes of "native" and of "sdpa". No model changes until it is given that name, and
    nothing is built until such a model first runs. A second call does nothing.
    """
    with LOADING:
        from .attention import with_our_attention  # It imports torch.

        diffusers.add_backend(with_our_attention)
        transformers.add_implementation(with_our_attention)
