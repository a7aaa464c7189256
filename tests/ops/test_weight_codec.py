"""weight-codec gives every bit back, in few bits. Its spec has every bit pattern."""

import pickle
from dataclasses import replace
from pathlib import Path

import pytest
import safetensors.torch
import torch
from bytewise import same_bytes
from hypothesis import given
from hypothesis import strategies as st

import samebits

HALVES = [torch.bfloat16, torch.float16]


@pytest.fixture(scope="module")
def codec(kernel):
    return kernel("weight-codec")


def normal(rows, columns, dtype, device="cpu", seed=0):
    """With a scale for each row, as a trained matrix has."""
    draw = {"generator": torch.Generator().manual_seed(seed)}
    scales = 0.01 + 0.02 * torch.rand(rows, 1, **draw)
    return (torch.randn(rows, columns, **draw) * scales).to(device, dtype)


def bits(codec, weights):
    return 8 * sum(codec.encode(w).nbytes for w in weights) / sum(w.numel() for w in weights)


@pytest.mark.parametrize(("dtype", "most"), [(torch.bfloat16, 11.0), (torch.float16, 14.0)])
def test_normal_weights_take_few_bits(codec, device, dtype, most):
    assert bits(codec, [normal(512, 3072, dtype, device)]) <= most


def test_pretrained_weights_take_at_most_eleven_bits(codec, smollm):
    weights = safetensors.torch.load_file(Path(smollm, "model.safetensors")).values()
    assert bits(codec, [each.bfloat16() for each in weights]) <= 11.0


@given(
    dtype=st.sampled_from(HALVES),
    count=st.integers(8000, 12000),
    start=st.integers(0, 9000),
    length=st.integers(0, 2100),
    exponents=st.integers(1, 256),
)
def test_any_length_survives_a_stretch_of_rare_exponents(
    codec, device, dtype, count, start, length, exponents
):
    weight = normal(1, count, dtype, seed=count)[0]
    rare = weight.view(torch.int16)[start : start + length]
    rare.random_(exponents << 7, generator=torch.Generator().manual_seed(start))
    coded = codec.encode(weight.to(device))
    assert coded.is_compressed or dtype == torch.float16
    assert coded.nbytes <= weight.nbytes
    assert same_bytes(codec.decode(coded), weight)


@pytest.mark.parametrize(
    "view",
    [torch.t, lambda x: x[:, ::2], lambda x: x.flatten()[1:], lambda x: x[:1].expand(64, -1)],
)
def test_a_view_comes_back_with_the_strides_of_its_clone(codec, device, view):
    weight = view(normal(64, 256, torch.bfloat16, device))
    decoded = codec.decode(codec.encode(weight))
    assert same_bytes(decoded, weight)
    assert decoded.stride() == weight.clone().stride()


@pytest.mark.parametrize(
    "dtype", [*HALVES, torch.float32, torch.float8_e4m3fn, torch.int8, torch.complex64]
)
def test_what_would_not_shrink_is_kept_as_a_copy(codec, device, dtype):
    weight = torch.randint(256, (64, 256), dtype=torch.uint8, device=device).view(dtype)
    expected, coded = weight.clone(), codec.encode(weight)
    assert (coded.is_compressed, coded.nbytes) == (False, weight.nbytes)
    for each in (weight, codec.decode(coded)):
        each.view(torch.uint8).zero_()
    assert same_bytes(codec.decode(coded), expected)


def test_a_parameter_and_a_number_are_taken(codec):
    for weight in (torch.nn.Parameter(normal(64, 256, torch.bfloat16)), torch.tensor(1.5).half()):
        assert same_bytes(codec.decode(codec.encode(weight)), weight)


def test_a_meta_tensor_is_refused(codec):
    with pytest.raises(ValueError, match="weight is on meta"):
        codec.encode(torch.empty(4, device="meta"))


def test_a_code_can_go_to_another_process():
    op, weight = samebits.get_kernel("weight-codec"), normal(64, 256, torch.bfloat16)
    assert same_bytes(op.decode(pickle.loads(pickle.dumps(op.encode(weight)))), weight)


def test_damaged_data_is_refused_or_stays_within_its_tile(codec, device):
    weight = normal(8, 1024, torch.bfloat16, device)
    coded = codec.encode(weight)
    for data in (coded.data[:100], coded.data[1:], coded.data.view(2, -1)):
        with pytest.raises(ValueError, match="decode: data"):
            codec.decode(replace(coded, data=data))
    with pytest.raises(ValueError, match="not dense"):
        codec.decode(replace(coded, strides=(0, 1)))
    coded.data.view(torch.int32)[4 + 8 * 320] = -1  # Where the first tile's tail begins.
    assert same_bytes(codec.decode(coded)[1:], weight[1:])
    with pytest.raises(ValueError, match="expected what encode gave"):
        codec.decode(weight)


def test_decoding_is_one_op_in_a_compiled_graph(codec, device):
    weight = normal(64, 256, torch.bfloat16, device)
    decode = torch.compile(codec.decode, backend="aot_eager", fullgraph=True)
    assert same_bytes(decode(codec.encode(weight)), weight)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", HALVES)
def test_both_devices_make_one_code_and_a_cuda_graph_decodes_it(codec, dtype):
    weight = normal(257, 1001, dtype, "cuda")
    coded, graph = codec.encode(weight), torch.cuda.CUDAGraph()
    assert same_bytes(coded.data, codec.encode(weight.cpu()).data)
    with torch.cuda.graph(graph):  # A wait for the GPU would raise here.
        decoded = codec.decode(coded)
    graph.replay()
    assert same_bytes(decoded, weight)
