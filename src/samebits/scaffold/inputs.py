"""Guesses a model's inputs from their names. Each is Python, as it will stand in the spec."""

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Any

# In a form, B is the batch, F the frames, S the side of a picture, N its rows and T those of the
# text. W and X are widths of this input's own, which are fitted to the model.
_PICTURES = ["normal(B, W, S, S)", "normal(B, W, F, S, S)", "normal(B, N, W)"]
_PICTURES += ["normal(B, F, W, S, S)", "normal(B, W, N)", "[normal(W, F, S, S)] * B"]
_PICTURES += ["normal(B, F, S, S, W)", "normal(B, W, 8 * S, 8 * S)", "normal(N, W)"]
_TEXTS = ["normal(B, T, W)", "[normal(T, W)] * B", "normal(B, T, X, W)", "normal(B, 1, W)"]
_TEXTS += ["[normal(B, T, W)] * 8", "normal(B, N, W)", "normal(B, W)", "normal(X, B, T, W)"]
_MASKS = ["torch.ones(B, T, dtype=torch.bool)", "torch.ones(B, T, dtype=torch.int64)"]
_MASKS += [f"torch.ones_like(normal({s}))" for s in ("B, T", "1, 1, S, S", "B, 1, F, S, S")]
_MASKS += ["torch.ones(B, N, dtype=torch.bool)", "torch.ones(B, T + N, dtype=torch.bool)"]
_TIMES = ["torch.linspace(700, 600, B)", "torch.linspace(700, 600, B).long()", "normal(B).abs()"]
_TIMES += [f"normal({shape}).abs()" for shape in ("B, F", "B, N", "1")]
_TOKENS = ["torch.arange(B * T).view(B, T) + 3", "torch.arange(B * N).view(B, S, S) % 7"]
_INDICES = [f"torch.zeros({shape}, dtype=torch.int64)" for shape in ("B, T", "B, N", "T + N")]
_INDICES += ["torch.arange(F)", "torch.arange(T)", "T + torch.arange(N)"]
_ROTATIONS = ["(normal(N, W), normal(N, W))", "(1j * normal(S, S, W).float()).exp()"]


def _places(rows: str) -> list[str]:
    one = f"torch.arange(({rows}) * X).view({rows}, X) % 5"
    return [one, f"({one}).expand(B, -1, -1)"]


# The first pattern that a name matches gives its forms, and whether it is tried though optional.
_FORMS: list[tuple[str, Sequence[str], bool]] = [
    (r"_kwargs$", ["{}"], False),
    (r"cache|^return_|^output_|^use_|^past_|generator|^labels$|inputs_embeds", [], False),
    (r"^(decoder_)?input_ids$", _TOKENS, True),
    (r"mask", _MASKS, False),
    (r"^(timesteps?|t|sigma)$", _TIMES, True),
    (r"indices|indexes|_tags$|^indicator$", _INDICES, False),
    (r"timestep_cond", ["normal(B, W)"], False),
    (r"time_ids|micro_conds|meta_size", ["normal(B, W).abs()"], False),
    (r"timestep|^guidance|_time$|^ofs$|seconds", _TIMES, False),
    (r"^(img|image)_ids$", _places("N"), True),
    (r"^(txt|text)_ids$", _places("T"), True),
    (r"^position_ids$", [*_places("T + N"), *_places("N"), "torch.arange(T).expand(B, T)"], False),
    (r"^text_rope_pos", ["torch.arange(T)"], False),
    (r"rope_pos", ["[torch.arange(size) for size in (F, S // 2, S // 2)]"], False),
    (r"rotary|position_embeddings", _ROTATIONS, False),
    (r"_shapes$", ["[[(1, S, S)]] * B", "[(1, S, S)] * B"], True),
    (r"grid_thw$", ["torch.tensor([[1, S, S]])"], False),
    (r"_size$|coords$", ["torch.full((B, 2), S)"], False),
    (r"_lens$|lengths$", ["torch.full((B,), T)"], False),
    (r"^(height|width)$", ["S"], True),
    (r"num_frames$", ["F", "T"], True),
    (r"^fps$", ["24", "torch.full((B,), 24)"], False),
    (r"labels|^style$|_id$|_mode$|_type$", ["torch.arange(B) % 2", "normal(B, W)"], False),
    (r"_drop$", ["torch.zeros(B, dtype=torch.bool)"], False),
    (r"_index$", ["0"], False),
    (r"_idx$", ["[0]"], False),
    (r"_scale$", ["1.0"], False),
    (r"_ids$", _INDICES, False),
    (r"^pooled|^temb$|^emb$|^proj_emb", ["normal(B, W)", "normal(B, X, W)"], True),
    (r"^encoder_hidden_states$", _TEXTS, True),
    (r"^input_values$", ["normal(B, 2000)", "normal(B, 1, 2000)"], False),
    (r"encoder_|text|context$|cap_|prompt|embed|global|audio", _TEXTS, False),
    (r"", _PICTURES, False),
]
_SIZES = {"B": (2, 1), "F": (1, 2, 3), "S": (8, 4, 2, 16, 32), "T": (7,)}
_PRIMES = (37, 41, 43, 47, 53, 59, 61, 67, 71, 73)  # By which an error shows whose width is wrong.
_WIDEST = 8192


@dataclass(frozen=True)
class Inputs:
    """The form of each input that is passed, and the sizes in them: "S", or "NAME.W"."""

    forms: Mapping[str, str]
    sizes: Mapping[str, int]

    def expressions(self) -> dict[str, str]:
        def written(name: str, size: re.Match[str]) -> str:
            known = {**self.sizes, "N": self.sizes["S"] ** 2}
            return str(known[size[0] if size[0] in known else f"{name}.{size[0]}"])

        return {
            name: re.sub(r"\b[BFSNTWX]\b", lambda size: written(name, size), form)  # noqa: B023
            for name, form in self.forms.items()
        }


class Guesser:
    """For the parameters of one method, but for those that the author has given."""

    def __init__(self, method: Any, given: Sequence[str], has_config_class: bool) -> None:
        parameters = list(inspect.signature(method).parameters.values())[1:]
        self._forms: dict[str, Sequence[str]] = {}
        self._required, self._usual = set[str](), set[str]()
        for place, each in enumerate(parameters):
            is_variable = each.kind in (each.VAR_KEYWORD, each.VAR_POSITIONAL)
            if is_variable or each.name in given or each.default not in (each.empty, None):
                continue
            forms, is_usual = next(f[1:] for f in _FORMS if re.search(f[0], each.name))
            self._forms[each.name] = forms or (["None"] if each.default is each.empty else [])
            if each.default is each.empty or (place == 0 and forms):
                self._required.add(each.name)
            elif is_usual and not (has_config_class and each.name.startswith("encoder_")):
                self._usual.add(each.name)

    def starts(self, settings: Mapping[str, Any], is_decoder: bool) -> list[Inputs]:
        """Lists first guesses, one for each form of the first input."""
        sizes = {name: options[0] for name, options in _SIZES.items()}
        sizes["S"] = 4 if is_decoder else 8
        for place, name in enumerate(self._forms):
            sizes |= {f"{name}.W": _PRIMES[place % len(_PRIMES)], f"{name}.X": 3}
        passed = [name for name in self._forms if name in self._required | self._usual]
        forms = {name: self._forms[name][0] for name in passed}
        if not passed:
            return [Inputs(forms, sizes)]
        alike = [name for name in passed if self._forms[name] is self._forms[passed[0]]]
        names = ("latent_channels", "z_dim") * is_decoder + ("in_channels", "num_channels")
        for channels in [settings[each] for each in names if type(settings.get(each)) is int][:1]:
            sizes[f"{passed[0]}.W"] = channels
        return [
            Inputs(forms | dict.fromkeys(alike, form), sizes) for form in self._forms[passed[0]]
        ]

    def fitted(
        self, inputs: Inputs, error: str, widths: tuple[int, int] | None
    ) -> Iterator[Inputs]:
        """Yields it with one size changed, so that a number in the error might become another.

        `widths` are what a projection got and what it wanted, if one has failed.
        """
        numbers = list(dict.fromkeys(map(int, re.findall(r"\b\d+|(?<=x)\d+", error))))[:8]
        used = [f"{n}.{size}" for n, form in inputs.forms.items() for size in "WX" if size in form]
        for name in used if widths else (*used, "T", "S"):
            size, found = inputs.sizes[name], []
            for got, wanted in [widths] if widths else permutations(numbers, 2):
                if got and got % size == 0 and size * wanted % got == 0:
                    found.append(size * wanted // got)
                found += [size + wanted - got] if (widths or name == "T") and got > size else []
            for new in dict.fromkeys(found):
                if 1 < new <= {"T": 512, "S": 32}.get(name, _WIDEST) or (new == 1 and widths):
                    yield replace(inputs, sizes={**inputs.sizes, name: new})

    def others(self, inputs: Inputs) -> Iterator[Inputs]:
        """Yields it with one input added, dropped or in another form, or with another size."""
        for name, forms in self._forms.items():
            yield from (replace(inputs, forms={**inputs.forms, name: form}) for form in forms)
            if name in inputs.forms and name not in self._required:
                yield replace(inputs, forms={n: f for n, f in inputs.forms.items() if n != name})
        for name, options in _SIZES.items():
            yield from (replace(inputs, sizes={**inputs.sizes, name: each}) for each in options)
        axes = [name for name in inputs.sizes if name.endswith("_ids.X")]
        yield replace(inputs, sizes={**inputs.sizes, **dict.fromkeys(axes, 4)})
        places = {n: self._forms[n][1] for n in inputs.forms if re.match("(img|txt)_ids", n)}
        yield replace(inputs, forms={**inputs.forms, **places})
