"""What group-norm, channel-norm and convolution promise on a GPU, beyond the generic checks."""

import pytest
import torch
from bytewise import same_bytes
from torch.nn import functional

from samebits.spec import Draw

pytestmark = pytest.mark.gpu
DTYPES = [torch.bfloat16, torch.float16, torch.float32]


def normal(*shape, dtype=torch.bfloat16):
    return Draw(str(shape), torch.device("cuda"), portable=False).normal(*shape, dtype=dtype)


def last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1)


def kernels_of(call):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        call()
        torch.cuda.synchronize()
    return [event.key for event in profiler.key_averages()]


@pytest.fixture
def convolution(kernel):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a Hopper GPU")
    return kernel("convolution")


@pytest.mark.parametrize("name", ["group-norm", "channel-norm"])
def test_the_small_cases_keep_their_bytes(kernel, registry, name):
    """`make sanitize` runs the kernels through this."""
    for function in registry.op(name).spec.functions:
        for case in (each for each in function.cases if not each.full):
            arguments = case.make(Draw(case.name, torch.device("cuda"), portable=False))
            ours, theirs = (
                getattr(kernel(name), function.name)(**arguments),
                function.reference(**arguments),
            )
            pairs = zip(ours, theirs, strict=True) if isinstance(ours, tuple) else [(ours, theirs)]
            assert all(same_bytes(a.nan_to_num(), b.nan_to_num()) for a, b in pairs), case.name


@pytest.mark.parametrize("dtype", DTYPES)
def test_group_norm_has_this_torchs_arithmetic(kernel, dtype):
    assert kernel("group-norm").why_not_fused(torch.device("cuda", 0), dtype) is None


@pytest.mark.parametrize("channels", [24, 96, 384, 1024])
@pytest.mark.parametrize("sides", [(24, 24), (23, 26), (23, 25)])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3, 4), (0, 2, 1, 3, 4), (0, 2, 3, 4, 1)])
def test_channel_norm_knows_torchs_order_of_the_sum(kernel, channels, sides, axes):
    x = last(normal(1, channels, 3, *sides, dtype=torch.float32))
    stock = torch.empty_permuted(x.shape, axes, device="cuda").copy_(x)
    order = kernel("channel-norm")._order.order_for("rms", x, stock.stride())
    out = kernel("channel-norm").channel_norm(x, "rms", eps=1e-8, strides=stock.stride())
    assert order is not None
    assert same_bytes(out, stock / ((stock**2).mean(1, keepdim=True) + 1e-8).sqrt())


@pytest.mark.parametrize(
    ("dtype", "chunk"),
    [*((each, 128) for each in DTYPES), (torch.bfloat16, 64), (torch.float16, 64)],
)
@pytest.mark.parametrize("outputs", [3, 40, 96, 128, 200, 384])
@pytest.mark.parametrize("upsample", [False, True])
def test_the_kernel_sums_the_right_terms(convolution, dtype, outputs, chunk, upsample):
    """Whole numbers give one sum in any order."""
    x = (2 * normal(2, 72, 3, 19, 20, dtype=dtype)).round()
    weight, bias = normal(outputs, 72, 3, 3, 3, dtype=dtype).round(), normal(outputs, dtype=dtype)
    whole = functional.interpolate(x, scale_factor=(1, 2, 2)) if upsample else x
    sums = functional.conv3d(functional.pad(whole, (1, 1, 1, 1, 1, 0)).double(), weight.double())
    way = convolution._ways.Way((0, 0, 0, 0, 1, 0), (1, 1, 1), (0, 1, 1), chunk=chunk)
    expected, residual = (
        sums.to(dtype) + bias[:, None, None, None],
        normal(*sums.shape, dtype=dtype),
    )
    arguments = x[:, :, 1:], weight, bias, x[:, :, :1], upsample
    assert torch.equal(way.run(*arguments), expected)
    for channels_first in {False, dtype.itemsize == 2}:
        assert torch.equal(way.run(*arguments, residual, channels_first), expected + residual)


@pytest.mark.heavy
def test_the_kernel_runs_at_96_channels_and_follows_allow_tf32(convolution):
    x = last(normal(1, 96, 4, 120, 208, dtype=torch.float32))
    weight = normal(96, 96, 3, 3, 3, dtype=torch.float32)
    for allowed in (True, False):
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=allowed):
            assert same_bytes(convolution.conv3d(x, weight), functional.conv3d(x, weight))
            ran = kernels_of(lambda: convolution.conv3d(x, weight))
        assert any("samebits" in name for name in ran) == allowed


@pytest.mark.heavy
def test_an_infinite_weight_that_meets_only_causal_zeros_still_gives_nan(kernel):
    x, weight, zeros = normal(1, 192, 1, 128, 128), normal(192, 192, 3, 3, 3), (1, 1, 1, 1, 2, 0)
    weight[5, 0, 0] = torch.inf
    padded = functional.pad(x, zeros)
    plan = kernel("convolution").plan(x.shape, padded.stride(), weight, (1, 1, 1), (0, 0, 0), zeros)
    ours, theirs = plan(x, weight), functional.conv3d(padded, weight)
    assert plan.way.last_tap
    assert ours[:, 5].isnan().all()
    assert same_bytes(ours.nan_to_num(), theirs.nan_to_num())
