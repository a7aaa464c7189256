"""Gives every run the same random draws, and touches the process's generators only if it must."""

import pickle
import random
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
import torch

_IDLE_SECONDS = 0.25


class _Generator:
    """One of the process's, with the state that it had at first."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], object]) -> None:
        self._read, self._write, self._first = read, write, read()
        self.first = _bytes_of(self._first)

    def state(self) -> bytes:
        return _bytes_of(self._read())

    def rewind(self) -> None:
        self._write(self._first)


class Draws:
    """Rewinding a generator would give another thread noise that it has had already."""

    def __init__(self, gpus: Iterable[int]) -> None:
        self._generators = [
            _Generator(torch.get_rng_state, torch.set_rng_state),
            _Generator(random.getstate, random.setstate),
            _Generator(np.random.get_state, np.random.set_state),
        ]
        for gpu in gpus:
            read = partial(torch.cuda.get_rng_state, gpu)
            self._generators.append(_Generator(read, partial(torch.cuda.set_rng_state, device=gpu)))
        self._repeated = self._generators if threading.active_count() == 1 else []

    def start_repeating(self) -> bool:
        """Has `rewind` cover the generators that move in a run, but not while the model is idle.

        Returns whether that is a change. It is for a model whose runs have differed.
        """
        if self._repeated:
            return False
        moved = {each: state for each in self._generators if (state := each.state()) != each.first}
        if moved:
            time.sleep(_IDLE_SECONDS)
        self._repeated = [each for each, state in moved.items() if each.state() == state]
        return bool(self._repeated)

    def rewind(self) -> None:
        for generator in self._repeated:
            generator.rewind()


def _bytes_of(state: Any) -> bytes:
    return state.numpy().tobytes() if isinstance(state, torch.Tensor) else pickle.dumps(state)
