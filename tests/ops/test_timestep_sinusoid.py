"""What the op promises beyond the generic checks, against diffusers itself."""

import inspect

import pytest
import torch
from bytewise import OpsRun, same_bytes
from diffusers.models.embeddings import Timesteps, get_timestep_embedding
from hypothesis import given
from hypothesis import strategies as st
from kernels import Mode, kernelize, replace_kernel_forward_from_hub, use_kernel_mapping

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8, torch.bool]


@pytest.fixture(scope="module")
def embed(kernel):
    return kernel("timestep-sinusoid").timestep_sinusoid


def test_it_takes_the_arguments_of_diffusers_function(embed):
    def parameters(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    assert parameters(embed) == parameters(get_timestep_embedding)


@given(
    values=st.lists(st.floats(0, 120), max_size=20),
    dtype=st.sampled_from(FLOATS + INTEGERS),
    width=st.integers(4, 300),
    flip=st.booleans(),
    shift=st.sampled_from([0, 1, 0.1, -2.5]),
    scale=st.sampled_from([1, 1000, 0.001, -3.3]),
    period=st.sampled_from([10000, 256, 1, 0.5, 1e9]),
)
def test_any_arguments_give_diffusers_bytes(
    embed, device, values, dtype, width, flip, shift, scale, period
):
    timesteps = torch.tensor(values, dtype=torch.float64).to(dtype).to(device)
    arguments = (timesteps, width, flip, shift, scale, period)
    assert same_bytes(embed(*arguments), get_timestep_embedding(*arguments))


@pytest.mark.parametrize("flip", [False, True])
def test_the_gradient_is_autograds_through_diffusers(embed, device, flip):
    timesteps = torch.linspace(0, 1, 17, device=device, requires_grad=True)
    grad = torch.randn(17, 65, generator=torch.Generator().manual_seed(0)).to(device)
    ours, theirs = (
        torch.autograd.grad(function(timesteps, 65, flip, scale=3), timesteps, grad)
        for function in (embed, get_timestep_embedding)
    )
    torch.testing.assert_close(ours, theirs)


def test_vmap_does_not_hide_that_a_gradient_is_needed(embed, device):
    timesteps = torch.rand(2, 3, device=device, requires_grad=True)
    (mapped,) = torch.autograd.grad(
        torch.vmap(lambda row: embed(row, 8))(timesteps).sum(), timesteps
    )
    assert same_bytes(
        mapped, torch.autograd.grad(embed(timesteps.flatten(), 8).sum(), timesteps)[0]
    )


def test_the_layer_replaces_the_forward_of_timesteps(layer_repo, device):
    class Marked(Timesteps):
        pass

    replace_kernel_forward_from_hub(Marked, "Timesteps")
    module = Marked(33, flip_sin_to_cos=True, downscale_freq_shift=0, scale=1000)
    timesteps = torch.linspace(0, 1, 5, device=device)
    expected = module(timesteps)
    mapping = {"Timesteps": {device: layer_repo("timestep-sinusoid", "Timesteps")}}
    with use_kernel_mapping(mapping, inherit_mapping=False):
        kernelize(module, mode=Mode.TRAINING, device=device, use_fallback=False)
    with OpsRun() as ran:
        assert same_bytes(module(timesteps), expected)
    assert ran.count("_timestep_sinusoid", "timestep_sinusoid") == 1


@pytest.mark.gpu
@pytest.mark.heavy
def test_every_float32_angle_has_the_bytes_of_torchs_sin_and_cos(embed):
    for start in range(-(2**31), 2**31, 2**27):
        angles = torch.arange(start, start + 2**27, device="cuda").int().view(torch.float32)
        ours = embed(angles, 2, downscale_freq_shift=0)  # Its one frequency is 1.
        theirs = torch.stack([angles.sin(), angles.cos()], dim=1)
        same = (ours.view(torch.int32) == theirs.view(torch.int32)) | ours.isnan() & theirs.isnan()
        assert same.all()
