"""A patched autoencoder keeps its bytes and strides beside all that users do to it."""

import copy
import sys
from functools import partial
from types import SimpleNamespace

import peft
import pytest
import torch
from diffusers.hooks import apply_group_offloading
from patched import accelerate_offloading, calls_in, fresh_memory_poisoned, offloading, patch, same
from tiny_families import cases_of

import samebits
from samebits.patching.binding import binding_of
from samebits.spec import Draw
from samebits.support.torch_private import stall_gpu

# For each package a case that decodes, and one that encodes.
CASES = {
    "kl": ("bf16, a batch", "fp32, encoding a batch"),
    "wan": ("fp32", "Wan 2.2, encoding"),
    "ltx2": ("fp32", "fp32, encoding"),
    "hunyuan-video15": ("fp32", "fp32, encoding"),
    "minimax-h3": ("fp16", "encoding"),
}
EVERY = [(name, case) for name, cases in CASES.items() for case in cases]
EVERY.append(("wan", "Qwen-Image 2.1"))
DECODING = [(name, cases[0]) for name, cases in CASES.items()]


class Pair:
    """A stock autoencoder and a patched copy, which `run` calls alike."""

    def __init__(self, name, case, device):
        draw = Draw("inputs", torch.device(device), portable=True)
        values = cases_of(f"autoencoder-{name}")[case].make(draw)
        self.x, self.method = values["x"], values["setting"].model.method
        self.stock = values["setting"].model.model
        self.patched = copy.deepcopy(self.stock)
        self.report = patch(self.patched)

    @torch.no_grad()
    def run(self, model):
        (out,) = getattr(model, self.method)(self.x, return_dict=False)
        return getattr(out, "parameters", out)

    def agree(self):
        ours, theirs = self.run(self.patched), self.run(self.stock)
        return same(ours, theirs) and ours.stride() == theirs.stride()

    def stock_forwards(self, model):
        """The classes whose own forward runs."""
        codes = calls_in(lambda: self.run(model))
        return {code.co_qualname for code in codes if code.co_name == "forward"}


@pytest.mark.parametrize(("name", "case"), EVERY)
def test_its_blocks_are_fused_and_keep_bytes_strides_and_weights(device, name, case):
    pair = Pair(name, case, device)
    assert pair.agree()
    blocks = ("ResnetBlock", "ResidualBlock", "TransformerBlock")
    before, after = (
        {kind for kind in pair.stock_forwards(model) if any(each in kind for each in blocks)}
        for model in (pair.stock, pair.patched)
    )
    assert (len(before), after, pair.report.unfused) == (1, set(), {})
    assert not any(each in kind for kind in pair.report.unserved.values() for each in blocks)
    ours, theirs = pair.patched.state_dict(), pair.stock.state_dict()
    assert all(
        torch.equal(ours[key], w) and ours[key].stride() == w.stride() for key, w in theirs.items()
    )


@pytest.mark.parametrize(("name", "case"), EVERY)
def test_a_hook_sees_what_it_sees_in_the_stock_model(device, name, case):
    pair, seen = Pair(name, case, device), {}

    def note(key, module, inputs, output):
        seen.setdefault(key, []).extend([inputs[0].clone(), output.clone()])

    paths = [path for path, _ in pair.stock.named_modules() if path.endswith(("conv2", "norm2"))]
    paths = [path for path in paths if path.startswith(pair.method)][1::5]
    for model in (pair.stock, pair.patched):
        for path in paths:
            model.get_submodule(path).register_forward_hook(partial(note, model))
    assert pair.agree()
    both = zip(seen[pair.patched], seen[pair.stock], strict=True)
    assert all(same(ours, theirs) and ours.stride() == theirs.stride() for ours, theirs in both)
    assert pair.report.unfused == dict.fromkeys(paths, "it has hooks")


def offload_blocks(model, device, folder):
    """Of the decoder, since `decode` does not run the hook of most whole autoencoders."""
    options = {"num_blocks_per_group": 1, "offload_to_disk_path": str(folder)}
    lists = ["feat_cache", "feat_idx"]  # The hooks would copy them.
    apply_group_offloading(model.to(device).decoder, device, exclude_kwargs=lists, **options)


@pytest.mark.parametrize(("name", "case"), DECODING)
@pytest.mark.parametrize(
    "offload",
    [offloading("leaf_level"), offload_blocks, accelerate_offloading],
    ids=["leaves", "blocks", "accelerate"],
)
def test_offloading_keeps_the_bytes(device, name, case, offload, tmp_path):
    pair = Pair(name, case, device)
    with fresh_memory_poisoned():
        expected = pair.run(pair.stock)
        offload(pair.patched.cpu(), device=torch.device(device), folder=tmp_path)
        assert same(pair.run(pair.patched), expected)


@pytest.mark.parametrize(("name", "case"), DECODING)
def test_a_placed_one_keeps_the_bytes(device, name, case):
    pair = Pair(name, case, device)
    samebits.place(pair.patched.cpu(), device=device)
    assert pair.agree()


@pytest.mark.parametrize(("name", "case"), DECODING)
def test_gradients_are_the_stock_models(name, case):
    pair = Pair(name, case, "cpu")
    x = pair.x.requires_grad_()
    ours, theirs = (
        torch.autograd.grad(model.decode(x).sample.float().square().sum(), x)[0]
        for model in (pair.patched, pair.stock)
    )
    assert same(ours, theirs)


@pytest.mark.parametrize("name", ["kl", "ltx2", "hunyuan-video15"])
def test_a_lora_on_the_convolutions_is_called_and_reported(name):
    """peft cannot wrap the other models' convolutions."""
    pair = Pair(name, "fp32", "cpu")
    convs = (torch.nn.Conv2d, torch.nn.Conv3d)
    names = [path for path, module in pair.stock.named_modules() if isinstance(module, convs)]
    config = peft.LoraConfig(r=1, target_modules=names, init_lora_weights=False)
    for model in (pair.stock, pair.patched):
        peft.inject_adapter_in_model(config, model)
    pair.patched.load_state_dict(pair.stock.state_dict())
    assert pair.agree()
    assert any("holds a peft.tuners.lora" in reason for reason in pair.report.unfused.values())


@pytest.mark.parametrize(("name", "case"), DECODING[:4])
def test_under_autocast_the_report_names_each_network_once(name, case):
    report = (pair := Pair(name, case, "cpu")).report
    with torch.autocast("cpu"):
        assert report.unfused == dict.fromkeys(("encoder", "decoder"), "autocast is on")
    assert pair.agree()


@pytest.mark.parametrize(
    ("name", "case", "kind"),
    [
        ("wan", "fp32", "Conv3d"),
        ("wan", "fp32", "Upsample"),
        ("minimax-h3", "encoding", "GroupNorm"),
    ],
)
def test_a_base_classs_forward_that_is_replaced_runs(monkeypatch, name, case, kind):
    pair, base = Pair(name, case, "cpu"), getattr(torch.nn, kind)
    before, forward = pair.run(pair.stock), base.forward
    monkeypatch.setattr(base, "forward", lambda self, x: forward(self, x) + 0.125)
    assert not same(pair.run(pair.stock), before)
    assert pair.agree()


@pytest.mark.parametrize("name", ["ltx2", "hunyuan-video15"])
def test_a_hook_may_bring_a_gradient_into_a_frozen_decoder(device, name):
    pair, steer = Pair(name, "fp32", device), torch.zeros((), device=device, requires_grad=True)
    gradients = []
    for model in (pair.patched, pair.stock):
        model.decoder.conv_in.register_forward_hook(lambda _, inputs, out: out + steer)
        gradients += torch.autograd.grad(model.decode(pair.x).sample.square().sum(), steer)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=0)  # cuDNN's backward has atomics.


def test_the_stock_code_can_go_on_from_our_frames(device):
    """A hook that comes in the middle of a video makes a block read the frames that we kept."""
    pair, hooked = Pair("wan", "fp32", device), []
    block = pair.patched.decoder.up_blocks[1].resnets[0]

    def add_hook(*_):
        hooked.append(block.conv1.register_forward_hook(lambda *_: hooked.append(None)))

    pair.patched.decoder.register_forward_hook(add_hook)
    assert pair.agree()
    assert None in hooked


def in_the_package(pair, name):
    package = binding_of(pair.patched.decoder).bound.layer.forward.__module__.rpartition(".")[0]
    return sys.modules[f"{package}.{name}"]


@pytest.mark.parametrize("is_placed", [False, True])
def test_after_two_sizes_a_new_one_waits_for_its_trials_unless_placed(
    device, monkeypatch, is_placed
):
    pair, may_try = Pair("kl", "bf16, a batch", device), []
    if is_placed:
        samebits.place(pair.patched.cpu(), device=device)
    pictures = in_the_package(pair, "_steps.decoders.pictures")
    convolve, x = pictures.convolve, pair.x

    def noting(call, *args, **kwargs):
        may_try[-1].add("convolution" not in call.refused[True])
        return convolve(call, *args, **kwargs)

    monkeypatch.setattr(pictures, "convolve", noting)
    for side in (2, 3, 4, 2, 4, 5):
        may_try.append(set())
        pair.x = x.repeat(1, 1, 5, 5)[..., :side, :side].contiguous()
        assert pair.agree()
    assert may_try == [{True}, {True}, {is_placed}, {True}, {True}, {is_placed}]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_shortcut_gets_its_planes_as_they_are(monkeypatch, dtype):
    pair, convolve, seen = Pair("kl", "bf16, a batch", "cuda"), torch.nn.functional.conv2d, []
    pair.x = pair.x[:1].to(dtype)  # In a batch, the stock code has its channels last by then.
    for model in (pair.stock, pair.patched):
        model.to(dtype)
    assert pair.agree()
    (shortcut,) = filter(
        None, (block.resnets[0].conv_shortcut for block in pair.patched.decoder.up_blocks)
    )

    def noting(x, weight, bias, *more):
        if weight is shortcut.weight:
            seen.append((x.is_contiguous(), bias))
        return convolve(x, weight, bias, *more)

    steps = in_the_package(pair, "_steps.decoders.convolution")
    monkeypatch.setattr(steps, "functional", SimpleNamespace(conv2d=noting))
    assert pair.agree()
    assert seen == [(True, None)]  # The next step adds the bias.


@pytest.mark.parametrize("case", ["bf16, Qwen-Image", "fp16, Qwen-Image, encoding", "fp32"])
def test_the_last_chunk_keeps_no_frames(device, monkeypatch, case):
    pair, left = Pair("wan", case, device), []
    walk = in_the_package(pair, "blocks").Walk
    last = walk._last

    def counting(self, *args):
        out = last(self, *args)
        frames = [each for each in self.cache.entries if isinstance(each, torch.Tensor)]
        left.append(len(frames))
        return out

    monkeypatch.setattr(walk, "_last", counting)
    assert pair.agree()
    assert left[-1] <= 2 < min(left[:-1], default=3)  # The two convolutions along time keep theirs.


@pytest.mark.parametrize("case", ["fp32", "Wan 2.2"])
@pytest.mark.parametrize("has_hook", [False, True])
def test_the_smaller_frames_wait_on_the_host(device, monkeypatch, case, has_hook):
    pair, parked = Pair("wan", case, device), []
    parking = in_the_package(pair, "parking")
    fetch = parking.Parking.fetch

    def spoiling(self):
        """Whoever reads a place, and not its copy, then gets other bytes."""
        parked.append([each.device.type for each in self._places.values()])
        fetch(self)
        self._side.synchronize() if pair.x.is_cuda else None
        for place in self._places.values():
            place.fill_(torch.nan)

    monkeypatch.setattr(parking.Parking, "fetch", spoiling)
    monkeypatch.setattr(parking, "DEVICES", ("cpu", "cuda"))
    monkeypatch.setattr(parking, "LEAST_BYTES", 1)
    if has_hook:
        pair.patched.decoder.up_blocks[1].resnets[0].conv1.register_forward_hook(lambda *_: None)
    pair.x = torch.cat([pair.x, pair.x.flip(3)], 2)
    assert pair.agree()
    assert parked[1:] == [["cpu"] * len(parked[1])] * 4
    assert len(parked[1]) > 8


@pytest.mark.gpu
@pytest.mark.parametrize("late", ["_main", "_side"])
@pytest.mark.parametrize("step", ["fetch", "send"])
def test_parked_frames_keep_their_bytes_whichever_stream_is_late(monkeypatch, step, late):
    pair = Pair("wan", "fp32", "cuda")
    parking, stalls = in_the_package(pair, "parking"), []
    usual = getattr(parking.Parking, step)

    def stalled(self, *args):
        stalls.append(len(self._places))
        with torch.cuda.stream(getattr(self, late)):
            stall_gpu(1 << 24)
        usual(self, *args)

    monkeypatch.setattr(parking, "LEAST_BYTES", 1)
    pair.x = torch.cat([pair.x, pair.x.flip(3)], 2)
    assert pair.agree()  # Its trials wait for the GPU.
    monkeypatch.setattr(parking.Parking, step, stalled)
    pair.x = -pair.x
    assert pair.agree()
    assert max(stalls) > 8


def test_frames_stay_where_the_host_cannot_pin_memory(device, monkeypatch):
    def refusing(size, device):
        refused.append(size)
        raise RuntimeError("CUDA error: out of memory")

    pair, refused = Pair("wan", "fp32", device), []
    for name, value in {"DEVICES": ("cpu", "cuda"), "LEAST_BYTES": 1, "pinned": refusing}.items():
        monkeypatch.setattr(in_the_package(pair, "parking"), name, value)
    assert pair.agree()
    assert refused


@pytest.mark.parametrize("way", ["its own loop", "no clearing"])
def test_a_stream_of_single_chunks_goes_on_from_the_cache(device, way):
    pair = Pair("wan", "fp32", device)

    @torch.no_grad()
    def streamed(vae):
        vae.clear_cache()
        chunks = pair.x.split(1, 2)
        if way == "no clearing":
            vae.clear_cache = lambda: None
            return [vae.decode(each).sample for each in chunks]
        return [vae.decoder(each, feat_cache=vae._feat_map, feat_idx=[0]) for each in chunks]

    assert all(map(same, streamed(pair.patched), streamed(pair.stock)))


def test_seamless_padding_is_left_to_the_stock_code(device):
    pair = Pair("kl", "fp32", device)
    for model in (pair.stock, pair.patched):
        model.decoder.up_blocks[0].resnets[0].conv1.padding_mode = "circular"
    assert pair.agree()
    assert pair.report.unfused == {
        "decoder.up_blocks.0.resnets.0.conv1": "it is not a plain convolution"
    }


def test_the_benchmark_has_a_row_for_each_package(capsys, monkeypatch, registry):
    monkeypatch.syspath_prepend(registry.root)
    from benchmarks import decoders

    monkeypatch.setattr(samebits, "patch", patch)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert decoders.main(["--list"]) == decoders.main(["autoencoder-kl"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {line.partition("/")[0] for line in lines[:-3]} == {f"autoencoder-{n}" for n in CASES}
    assert lines[-1].split(" | ")[5] == "0"
