"""A placed model keeps its bytes and its budget, by the cheapest means."""

import copy
import gc
import itertools
import threading
import weakref

import pytest
import torch
from patched import same
from placed import forms, least_budget, peak_beyond_now, size_of, traffic
from torch import nn

import samebits
from samebits import SamebitsError
from samebits.patching.binding import binding_of
from samebits.placing.link import Link
from samebits.placing.sizes import format_size, parse_size
from samebits.placing.weight import Form, Weight
from samebits.support.torch_private import count_dispatch_modes, in_parts

pytestmark = pytest.mark.usefixtures("without_grad")


@pytest.mark.parametrize(
    ("share", "expected"),
    [(1.5, {"PLAIN"}), (1.0, {"PLAIN", "CODED"}), (0.5, {"CODED", "HOST"})],
)
def test_the_cheapest_means_that_fit_are_used(stack, device, share, expected):
    placement = stack.place(share)
    for _ in range(3):
        assert same(stack.model(stack.x), stack.stock(stack.x))
    assert set(forms(stack.model)) == expected
    used = placement.device_bytes + peak_beyond_now(lambda: stack.model(stack.x), device)
    assert min(share, 1) * 0.7 * stack.size < used <= share * stack.size
    assert (placement.host_bytes > 0) == ("HOST" in expected)
    assert placement.host_bytes <= 0.75 * stack.size


def test_a_weight_that_will_stream_is_coded_only_when_it_is_pinned(kernel, device):
    def held_on_host():
        weights = (each.weight for each in model.parameters() if hasattr(each, "weight"))
        return {isinstance(w.held[1], torch.Tensor) for w in weights if w.form.name == "HOST"}

    model = nn.Sequential(*(nn.Linear(128, 128) for _ in range(32))).bfloat16()
    samebits.place(model, max_memory=size_of(model) / 2, device=device)
    is_plain = held_on_host()
    model(torch.ones(1, 128, dtype=torch.bfloat16, device=device))
    assert (is_plain, held_on_host()) == ({device == "cuda"}, {False})


def test_a_new_convolution_gets_room_for_a_trial_that_no_watch_sees(kernel, device):
    import diffusers

    vae = diffusers.AutoencoderKL(block_out_channels=(64,), norm_num_groups=4).eval()
    samebits.patch(vae, family=kernel("autoencoder-kl").FAMILY)
    call, free = binding_of(vae.decoder).call, []

    class Planning(nn.Module):
        """It plans as the decoder's layer does on a GPU."""

        def __init__(self):
            super().__init__()
            self.conv = nn.Conv2d(8, 8, 3)
            self.idle = nn.Sequential(*(nn.Linear(256, 256) for _ in range(64)))

        def forward(self, x, side):
            strides = 8 * side * side, side * side, side, 1
            call.announce((1, 8, side, side), strides, self.conv.weight, (1, 1), (1, 1), ())
            free.append((budget - placement.device_bytes) / (8 * side * side * 4))
            return x

    model = Planning()
    budget = int(1.2 * size_of(model))
    placement = samebits.place(model, max_memory=budget, device=device)
    for side in (200, 200, 200, 210):
        model(torch.ones(1, device=device), side)
    first, _, settled, other_shape = free
    assert 10 > max(first, other_shape) >= min(first, other_shape) >= 8 > 2 * settled


@pytest.mark.parametrize("kind", [nn.Conv1d, nn.ConvTranspose1d])
def test_a_decoder_that_was_short_of_memory_says_so(kernel, device, monkeypatch, capsys, kind):
    model, x, counts = kind(2, 2, 3), torch.ones(1, 2, 8, device=device), itertools.count()
    samebits.place(model, device=device)
    model(x)
    assert "short of memory" not in capsys.readouterr().err
    monkeypatch.setattr(Link, "shortages", lambda _: next(counts))
    model(x)
    assert f"was short of memory in {kind.__name__}" in capsys.readouterr().err


def test_a_training_step_streams_the_largest_weights(device):
    model = nn.Sequential(*(nn.Linear(*n) for _ in range(16) for n in ((128, 256), (256, 128))))
    model.extend(nn.Linear(128, 128) for _ in range(32))
    samebits.place(model, max_memory=int(0.9 * size_of(model)), device=device)
    with torch.enable_grad():
        model(torch.ones(1, 128, device=device))
    weights = [each.weight.weight for each in model]
    assert {each.nbytes for each in weights if each.form is Form.HOST} == {128 * 256 * 4}


def test_with_no_budget_the_weights_stay_as_they_are(stack, device):
    placement = samebits.place(stack.model, device=device)
    assert same(stack.model(stack.x), stack.stock(stack.x))
    assert (placement.device_bytes, placement.host_bytes) == (stack.size, 0)
    assert str(placement).splitlines()[1] == f"  Stack: {format_size(stack.size)} plain"


def test_a_larger_input_moves_weights_out_and_a_smaller_one_brings_them_back(stack, device):
    placement, large = stack.place(1.3), stack.x.repeat(1, 200, 1)
    stack.model(stack.x)
    assert placement.device_bytes == stack.size
    assert same(stack.model(large), stack.stock(large))
    stack.model(large)
    used = placement.device_bytes + peak_beyond_now(lambda: stack.model(large), device)
    assert placement.device_bytes < stack.size
    assert used <= 1.3 * stack.size
    for _ in range(3):
        assert same(stack.model(stack.x), stack.stock(stack.x))
    assert placement.device_bytes == stack.size


def test_weights_leave_while_the_first_large_call_runs(stack):
    placement, seen = stack.place(1.3), []
    stack.model.blocks[1].register_forward_hook(lambda *_: seen.append(placement.device_bytes))
    stack.model(stack.x.repeat(1, 200, 1))
    assert seen[0] < stack.size


def test_weights_that_leave_during_a_call_share_a_few_buffers(stack):
    placement = stack.place(1.1)
    stack.model(stack.x.repeat(1, 300, 1))
    pinned = [p.weight.pinned for p in stack.model.parameters() if hasattr(p, "weight")]
    buffers = {each.data.untyped_storage() for each in pinned if each}
    assert 4 * len(buffers) <= len(list(filter(None, pinned)))
    assert sum(each.nbytes() for each in buffers) <= 1.25 * placement.host_bytes


def test_a_weight_is_kept_only_once_the_memory_that_others_left_is_released(stack, monkeypatch):
    events = []
    for name in ("keep", "release_cache"):
        monkeypatch.setattr(Link, name, logged(events, name, getattr(Link, name)))
    stack.place(2)
    events.clear()
    stack.place(1)
    assert events.count("keep") > 10
    assert ("keep", "keep") not in set(itertools.pairwise(events))


def logged(events, name, function):
    return lambda *args: (function(*args), events.append(name))[0]


def test_an_op_with_a_kernel_for_cuda_alone_is_not_taken_apart():
    with torch.library._scoped_library("only_cuda", "DEF") as library:
        for name, keys in {"plain": [], "fused": ["CUDA"]}.items():
            library.define(f"{name}(Tensor x) -> Tensor")
            for key in ("CompositeImplicitAutograd", *keys):
                library.impl(name, torch.neg, key)
        assert in_parts(torch.ops.only_cuda.plain.default)
        assert not in_parts(torch.ops.only_cuda.fused.default)


def test_a_small_call_of_a_new_size_is_not_watched(stack):
    modes = []
    stack.model.register_forward_hook(lambda *_: modes.append(count_dispatch_modes()))
    stack.place(1.5)
    for rows in (2, 3, 1, 200):
        stack.model(stack.x.repeat(1, rows, 1))
    assert modes == [1, 0, 0, 1]


def test_streamed_weights_come_ahead_and_lie_evenly(stack):
    stack.place(0.5)
    for _ in range(2):
        stack.model(stack.x)
    with traffic() as counts:
        stack.model(stack.x)
    assert counts["ahead"] + counts["late"] == forms(stack.model)["HOST"]
    assert (counts["moved"], counts["late"]) in [(0, 0), (0, 1)]  # The first weight can't be early.
    halves = [forms(stack.model.blocks[part])["HOST"] for part in (slice(12), slice(12, 24))]
    assert abs(halves[0] - halves[1]) <= 2


def test_a_call_that_skips_and_reorders_blocks_gets_the_right_weights(stack):
    stack.place(0.3)
    models = [(model, list(model.blocks)) for model in (stack.model, stack.stock)]
    for order in ([*range(24)], [*range(24)], [0, 5, 23], [*range(23, -1, -1)], [3] * 24):
        for model, blocks in models:
            model.forward = nn.Sequential(*(blocks[index] for index in order)).forward
        assert same(stack.model(stack.x), stack.stock(stack.x))


def test_too_small_a_budget_names_the_least_that_does(stack, device):
    least = least_budget(lambda: samebits.place(stack.model, max_memory="1kB", device=device))
    assert not forms(stack.model)
    with pytest.raises(SamebitsError, match=r"is (.*), and .* at least (?!\1)"):
        samebits.place(stack.model, max_memory=int(0.99 * least), device=device)
    samebits.place(stack.model, max_memory=least, device=device)

    large = stack.x.repeat(1, 100, 1)
    least = least_budget(lambda: stack.model(large))
    assert least_budget(lambda: stack.model(large)) == least
    placement = samebits.place(stack.model, max_memory=least, device=device)
    for _ in range(2):
        assert same(stack.model(large), stack.stock(large))
    assert placement.device_bytes + peak_beyond_now(lambda: stack.model(large), device) <= least


def test_other_users_of_the_device_push_weights_out(stack, device, monkeypatch):
    placement = samebits.place(stack.model, device=device)
    monkeypatch.setattr(Link, "available", lambda _: stack.size // 2 - placement.device_bytes)
    assert same(stack.model(stack.x), stack.stock(stack.x))
    assert placement.device_bytes < stack.size // 2


@pytest.fixture
def hungry(stack):
    """Makes a block need memory that no tensor shows, as a library's workspace does."""
    library, state = torch.library.Library("hungry", "DEF"), {"most": stack.size, "calls": 0}

    def op(x):
        if state["placement"].device_bytes > state["most"]:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return x.clone()

    def hook(_module, _inputs, out):
        state["calls"] += 1
        return torch.ops.hungry.op(out)

    library.define("op(Tensor x) -> Tensor")
    library.impl("op", op, "CompositeExplicitAutograd")
    stack.model.blocks[3].register_forward_hook(hook)
    state["placement"] = stack.place(2)
    yield state
    library._destroy()


def test_an_op_that_runs_out_of_memory_runs_again_and_the_forward_does_not(stack, hungry):
    hungry["most"] = stack.size // 2
    for calls in (1, 2):
        assert same(stack.model(stack.x), stack.stock(stack.x))
        assert hungry["calls"] == calls


def test_a_known_call_that_runs_out_of_memory_has_more_room_next_time(stack, hungry):
    stack.model(stack.x)
    hungry["most"] = stack.size // 2
    with pytest.raises(torch.OutOfMemoryError):
        stack.model(stack.x)
    assert same(stack.model(stack.x), stack.stock(stack.x))


def test_a_device_that_is_too_small_is_named(stack, hungry):
    hungry["most"] = 0
    with pytest.raises(torch.OutOfMemoryError, match="every weight on the host") as caught:
        stack.model(stack.x)
    assert isinstance(caught.value, SamebitsError)


@pytest.mark.parametrize("error", [KeyboardInterrupt, torch.OutOfMemoryError])
@pytest.mark.parametrize("earlier", [None, 0.9])
def test_an_interrupted_place_loses_no_weight(stack, device, monkeypatch, error, earlier):
    hold, calls = Weight._hold, iter(range(10))

    def failing(*args, **kwargs):
        if next(calls, None) is None:
            raise error
        hold(*args, **kwargs)

    if earlier:
        stack.place(earlier)
    with monkeypatch.context() as patch:
        patch.setattr(Weight, "_hold", failing)
        with pytest.raises(error):
            stack.place(0.4)
    assert bool(forms(stack.model)) == bool(earlier)
    assert same(stack.model.to(device)(stack.x), stack.stock(stack.x))


def test_an_interrupted_call_leaves_no_mode_and_no_lock(stack):
    def interrupt(*_):
        raise KeyboardInterrupt

    stack.place(0.5)
    with stack.model.blocks[9].register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
        stack.model(stack.x)
    assert torch._C._len_torch_dispatch_stack() == 0
    results = []
    thread = threading.Thread(target=lambda: results.append(stack.model(stack.x)), daemon=True)
    thread.start()
    thread.join(60)
    assert same(results[0], stack.stock(stack.x))


def test_threads_share_a_model(stack):
    stack.place(0.8)
    inputs, results = [stack.x.repeat(1, rows, 1) + rows for rows in (1, 30, 60, 2)], {}

    def serve(index):
        results[index] = [stack.model(inputs[index]) for _ in range(3)]

    threads = [threading.Thread(target=serve, args=(index,)) for index in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert all(same(out, stack.stock(x)) for i, x in enumerate(inputs) for out in results[i])


def test_a_deleted_model_is_freed_at_once(stack, device, request):
    model = type(stack.model)().bfloat16()
    placement = samebits.place(model, max_memory=size_of(model) // 2, device=device)
    for _ in range(2):
        model(stack.x)
    held = [weakref.ref(p.weight.held[1]) for p in model.parameters() if hasattr(p, "weight")]
    gc.disable()
    request.addfinalizer(gc.enable)
    del model
    assert [each for each in held if each()] == []
    assert placement.device_bytes == placement.host_bytes == 0


@pytest.mark.parametrize(
    ("given", "size"),
    [
        ("22GB", 22 * 10**9),
        ("22 gb", 22 * 10**9),
        ("1.5GiB", 3 * 2**29),
        (4096, 4096),
        (22e9, 22 * 10**9),
    ],
)
def test_a_size_is_read_as_it_is_usually_written(given, size):
    assert parse_size(given) == size


@pytest.mark.parametrize("given", ["22", "lots", "", "-1GB", "1,5GB", "0GB", 0, 0.5, True, {0: 1}])
def test_anything_else_is_refused(given):
    with pytest.raises(SamebitsError, match="expected a size such as '22GB'"):
        samebits.place(nn.Linear(2, 2), max_memory=given)


@pytest.mark.parametrize("size", [1, 999, 1001, 999_999, 22_000_000_001, 123_456_789_012])
def test_a_written_size_is_never_less(size):
    assert size <= parse_size(format_size(size)) <= 1.01 * size


@pytest.mark.parametrize("where", ["gpu", "cuda:99", "meta", 1.5])
def test_a_device_that_is_not_there_is_refused(where):
    with pytest.raises(SamebitsError, match="device is"):
        samebits.place(nn.Linear(2, 2), device=where)


def test_a_model_without_values_is_refused():
    with pytest.raises(SamebitsError, match="no values for weight"):
        samebits.place(nn.Linear(2, 2, device="meta"))


@pytest.mark.gpu
def test_a_gpu_with_half_the_room_keeps_to_it_and_does_not_wait(request):
    model = nn.Sequential(*(nn.Linear(4096, 4096) for _ in range(64))).bfloat16()
    x, budget = torch.randn(512, 4096).bfloat16().cuda(), size_of(model) // 2
    expected = model.cuda()(x)
    model.cpu()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    others = torch.cuda.memory_reserved()
    total = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((others + budget) / total)
    request.addfinalizer(lambda: torch.cuda.set_per_process_memory_fraction(1.0))
    samebits.place(model, max_memory=budget)
    for stream in (None, None, torch.cuda.Stream(), None):
        with torch.cuda.stream(stream):
            assert same(model(x), expected)
    request.addfinalizer(lambda: torch.cuda.set_sync_debug_mode(0))
    torch.cuda.set_sync_debug_mode("error")
    model(x)
    assert torch.cuda.max_memory_reserved() - others <= budget


class Denoiser(nn.Module):
    def __init__(self, stack):
        super().__init__()
        self.stack = copy.deepcopy(stack.model)

    def forward(self, sample, timestep):
        return self.stack(sample + timestep)


@pytest.fixture
def pipeline(stack, device):
    """Three models of one size, with room for one and a half."""
    parts = {"encoder": stack.model, "first": Denoiser(stack), "second": Denoiser(stack)}
    made = type("Pipeline", (), {"components": parts, **parts})()
    samebits.place(made, max_memory=int(1.5 * stack.size), device=device)
    return made


def test_an_idle_denoiser_gives_way_and_an_encoder_takes_only_what_is_free(stack, pipeline):
    for expert in (pipeline.first, pipeline.second, pipeline.second, pipeline.second):
        assert same(expert(stack.x, 0), stack.stock(stack.x))
        assert set(forms(expert)) == {"PLAIN"}
    for _ in range(2):
        assert same(pipeline.encoder(stack.x), stack.stock(stack.x))
    assert set(forms(pipeline.second)) == {"PLAIN"}
    for _ in range(2):  # Now it runs again and again, as one that writes text does.
        pipeline.encoder(stack.x)
    assert set(forms(pipeline.encoder)) == {"PLAIN"}


def test_denoisers_that_take_turns_share_the_room(stack, pipeline):
    def step():
        for model in (pipeline.first, pipeline.second, pipeline.second):
            assert same(model(stack.x, 0), stack.stock(stack.x))

    step(), step()
    before = forms(pipeline.first), forms(pipeline.second)
    with traffic() as counts:
        step()
    assert (forms(pipeline.first), forms(pipeline.second)) == before
    assert counts["moved"] == 0
    assert all(each["CODED"] > 40 for each in before)


def test_autocast_keeps_no_cast_of_a_streamed_weight(stack, device):
    def run(model):
        with torch.autocast(device, torch.bfloat16):
            return [model(stack.x.float()) for _ in range(3)][-1]

    for model in (stack.model, stack.stock):
        model.float().requires_grad_()
    placement = stack.place(1)
    assert same(run(stack.model), run(stack.stock))
    used = placement.device_bytes + peak_beyond_now(lambda: run(stack.model), device)
    assert used <= stack.size


def test_weights_go_to_the_host_if_the_device_turns_out_to_be_full(stack, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory.")

    monkeypatch.setattr(Link, "keep", full)
    stack.place(0.8)
    assert set(forms(stack.model)) <= {"PLAIN", "HOST"}
    assert same(stack.model(stack.x), stack.stock(stack.x))
