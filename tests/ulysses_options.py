"""Run on two ranks: the options of `patch` while each rank has half of H3's rows."""

from functools import partial
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from diffusers import ContextParallelConfig
from diffusers.models import attention_dispatch
from h3_layouts import Packed, Part
from patched import patch, same

from samebits import SamebitsError

EVEN, ODD = (Packed(text, (Part(7),), Part(7, 7, audio=4)) for text in (5, 6))
BIAS = {"temporal_bias": True}


def run(model, packed=EVEN, sample=slice(None), **options):
    inputs = packed.inputs(model.device, **options)
    inputs |= {name: x[sample] for name, x in inputs.items() if name.endswith("hidden_states")}
    return torch.cat([out.flatten(1) for out in model(**inputs, return_dict=False)], dim=1)


def divided(model, **config):
    model.enable_parallelism(config=ContextParallelConfig(**config or {"ulysses_degree": 2}))
    return model


def unrefined(model):
    model.token_refiner = torch.nn.Identity()
    return model


def patched(model, **options):
    patch(model, **options)
    return model


def gradients(model, *calls):
    """Of all the ranks' rows. Several forwards precede one backward."""
    model.requires_grad_().zero_grad()
    sum(run(model, packed).float().square().mean() for packed in calls).backward()
    found = torch.cat([p.grad.float().flatten() for p in model.transformer_blocks.parameters()])
    if model._parallel_config:
        dist.all_reduce(found)
    return found


def gather_uneven(parts, own, group):
    """diffusers joins the ranks' outputs so, which NCCL can do and gloo cannot."""
    dist.all_gather_object(parts, own, group)


def outputs(new):
    """Under Ulysses the refiner sees its keys twice, so one rank is the measure without it."""
    assert same(run(divided(patched(new(), repeatable=True))), run(divided(new())))

    def whole():
        return unrefined(new())

    seen = [run(whole())]
    for options in (BIAS, BIAS | {"attention": "int8"}, {"attention": "sol"}):
        alone = patched(whole(), **options)
        expected = run(alone)
        assert not any(same(expected, other) for other in seen), options
        seen.append(expected)
        assert same(run(patched(divided(whole()), **options)), expected), options
        uneven = divided(patched(whole(), **options), ulysses_degree=2, ulysses_anything=True)
        with mock.patch.object(dist, "all_gather", gather_uneven):
            assert same(run(uneven, ODD), run(alone, ODD)), options


def masks(new):
    """Each rank has a mask of its own keys, for a batch of two."""

    def masked(_, given):
        x, rotary, _ = given
        keys = torch.arange(x.shape[1], device=x.device)
        return x, rotary, torch.stack([keys % (2 + dist.get_rank()) > 0, keys > 9])

    stock, model = divided(new()), divided(patched(new(), repeatable=True))
    plain = run(stock, batch=2)
    for each in (stock, model):
        each.transformer_blocks[0].attn.register_forward_pre_hook(masked)
    expected = run(stock, batch=2)
    assert (same(run(model, batch=2), expected), same(plain, expected)) == (True, False)


def training(new):
    calls = EVEN, Packed(9, (Part(2, 3),), Part(7, 3, audio=4))
    for options in ({}, BIAS):
        alone, model = (patched(new(), repeatable=True, **options) for _ in range(2))
        expected, first = gradients(alone, *calls), gradients(divided(model), *calls)
        assert (first - expected).norm() < 0.02 * expected.norm()
        model.enable_gradient_checkpointing()
        assert same(gradients(model, *calls), first)


def compiled(new):
    model = divided(patched(new(), **BIAS))
    with torch.no_grad():
        expected = run(model)
        model.compile_repeated_blocks(backend="eager")
        assert same(run(model), expected)


def batches(new):
    stock, model = divided(new()), divided(patched(new(), batch_invariant=True))
    alone = [run(stock, sample=slice(i, i + 1), batch=3) for i in range(3)]
    assert same(run(model, batch=3), torch.cat(alone))


def refusals(new):
    ring = divided(patched(new(), repeatable=True), ring_degree=2)
    for attempt in (partial(run, ring), partial(patch, ring, repeatable=True)):
        with pytest.raises((RuntimeError, SamebitsError), match=r"attn .*: ring attention"):
            attempt()
    model = divided(patched(new(), repeatable=True))
    with (
        mock.patch.object(attention_dispatch, "_native_attention_forward_op"),
        pytest.raises(RuntimeError, match="_native_attention_forward_op has been replaced"),
    ):
        run(model)


def check(make, config):
    for part in (outputs, masks, training, compiled, batches, refusals):
        part(partial(make, torch.bfloat16, config))
