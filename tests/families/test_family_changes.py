"""A patched model does as a stock one would, however it is changed, copied or let go."""

import copy
import gc
import pickle
import weakref
from pathlib import Path
from types import MethodType

import diffusers
import pytest
import torch
from patched import calls_in, patch, same
from tiny_families import EVERY_FAMILY, FAMILIES, IN_FULL, Real
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import FlopCounterMode

import samebits
from samebits.hosts.forwards import name_of

BLOCK = "transformer_blocks.0"


def both(tiny, change):
    """A stock and a patched model after a change, and the report."""
    stock, model = tiny.model(), tiny.model()
    report = tiny.patch(model)
    change(stock), change(model)
    return stock, model, report


def test_a_class_that_is_set_later_runs_its_own_forward(tiny_of):
    def change(model):
        block = model.get_submodule(BLOCK)

        class Halving(type(block)):
            def forward(self, *args, **kwargs):
                return [each / 2 for each in super().forward(*args, **kwargs)]

        block.__class__ = Halving

    tiny = tiny_of("flux")
    stock, model, report = both(tiny, change)
    assert same(tiny.run(model), tiny.run(stock))
    assert not same(tiny.run(stock), tiny.run(tiny.model()))
    assert report.unfused == {BLOCK: "it has its own forward"}


class RoundingProducts(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        out = op(*arguments, **(keywords or {}))
        is_product = op is torch.ops.aten.mul.Tensor and out.is_floating_point()
        return (out * 64).round() / 64 if is_product else out


@pytest.mark.parametrize("name", FAMILIES)
def test_a_dispatch_mode_sees_the_stock_ops(tiny_of, name):
    tiny = tiny_of(name)
    stock, model, report = both(tiny, lambda model: None)
    original = tiny.run(tiny.model())
    with RoundingProducts():
        found, expected, reasons = tiny.run(model), tiny.run(stock), set(report.unfused.values())
    assert (same(found, expected), same(expected, original)) == (True, False)
    assert reasons == {"the dispatch mode RoundingProducts may change what torch computes"}


def test_torchs_own_modes_cost_no_fusion(tiny_of):
    tiny = tiny_of("wan")
    model = tiny.model()
    report = tiny.patch(model)
    with FlopCounterMode(display=False) as counter:
        counter.mod_tracker.__exit__()  # Its hooks on every module would.
        assert report.unfused == {}


class Idle(TorchDispatchMode):
    def __torch_dispatch__(self, op, types, arguments=(), keywords=None):
        return op(*arguments, **(keywords or {}))


def test_a_checkpoint_is_recomputed_as_it_ran_under_a_mode(tiny_of):
    tiny, gradients = tiny_of("flux"), []
    for model in (tiny.model(), tiny.patched()):
        model.requires_grad_().enable_gradient_checkpointing()
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH):
            with Idle():
                loss = tiny.run(model).float().sum()
            loss.backward()
        gradients.append(model.x_embedder.weight.grad)
    assert same(*gradients)


def test_a_function_in_the_place_of_a_norm_runs(tiny_of):
    def change(model):
        del model.get_submodule(BLOCK).norm2
        model.get_submodule(BLOCK).norm2 = torch.tanh

    tiny = tiny_of("flux")
    stock, model, _ = both(tiny, change)
    assert same(tiny.run(model), tiny.run(stock))


def test_a_copy_under_a_hook_of_diffusers_outlives_the_original(tiny_of):
    tiny, hooks = tiny_of("flux"), diffusers.hooks
    model = tiny.patched()
    registry = hooks.HookRegistry.check_if_exists_or_initialize(model.get_submodule(BLOCK))
    registry.register_hook(hooks.ModelHook(), "idle")
    model, registry = copy.deepcopy(model), None
    gc.collect()
    assert same(tiny.run(model), tiny.run(tiny.model()))


def test_a_part_of_a_batch_invariant_model_can_be_patched_again(tiny_of):
    model = tiny_of("flux").model()
    patch(model, batch_invariant=True)
    assert patch(model.transformer_blocks).swapped
    assert patch(model).batch_invariant == [""]


@pytest.mark.parametrize("name", ["wan", "hunyuan-video15"])
@torch.no_grad()
def test_an_approximation_still_runs_under_a_mode(tiny_of, name):
    tiny = tiny_of(name)
    model = tiny.model()
    samebits.patch(model, attention="int8", verify=False)
    expected = tiny.run(model)
    with Idle():
        assert same(tiny.run(model), expected)


def test_a_replaced_cat_runs_wherever_stock_calls_it(tiny_of, monkeypatch):
    tiny, cat = tiny_of("flux"), torch.cat
    stock, model, report = both(tiny, lambda model: None)
    monkeypatch.setattr(torch, "cat", lambda *given, **more: cat(*given, **more) * 0.75)
    assert same(tiny.run(model), tiny.run(stock))
    assert report.unfused[f"{BLOCK}.attn"] == "torch.cat has been replaced"


def replica(module):
    """As DataParallel makes one."""
    return module._replicate_for_data_parallel()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, replica])
def test_a_copy_of_a_block_runs_as_itself_and_outlives_the_original(tiny_of, duplicate):
    def change(model):
        block = model.transformer_blocks[0] = duplicate(model.transformer_blocks[0])
        block._modules = dict(block._modules, ff=nn.Identity())

    tiny = tiny_of("flux")
    stock, model, _ = both(tiny, change)
    output, ran = tiny.fusions(model)
    assert (same(output, tiny.run(stock)), ran) == (True, tiny.every_fusion)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_a_pickle_does_not_need_samebits(tiny_of, protocol):
    block = tiny_of("wan").patched().blocks[0]
    pickled = pickle.dumps(block, protocol)
    assert b"samebits." not in pickled
    assert "forward" not in vars(pickle.loads(pickled))


def test_an_activation_in_place_has_stocks_bytes_under_grad(tiny_of):
    def change(model):
        for module in model.requires_grad_().modules():
            if type(module).__name__ == "Flux2FeedForward":  # In the others, stock raises.
                module.act_fn.gate_fn = nn.SiLU(inplace=True)

    tiny = tiny_of("flux2", "fp32")
    stock, model, _ = both(tiny, change)
    assert same(tiny.run(model), tiny.run(stock))


def test_unused_weights_get_no_gradient_under_a_backward_hook(tiny_of):
    def without_gradient(model):
        for block in model.requires_grad_().transformer_blocks:
            block.register_full_backward_hook(lambda *_: None)
        tiny.run(model).square().mean().backward()
        return [name for name, weight in model.named_parameters() if weight.grad is None]

    tiny = tiny_of("qwen-image", "fp32")
    expected = without_gradient(tiny.model())
    assert expected
    assert without_gradient(tiny.patched()) == expected


@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_every_swapped_module_returns_stocks_strides(tiny_of, name, is_transposed):
    def transposed(module, args, kwargs):
        def of(x):
            is_states = isinstance(x, torch.Tensor) and x.dim() == 3 and x.is_floating_point()
            return x.mT.contiguous().mT if is_states else x

        first = next(iter(kwargs), None)
        if args:
            return (of(args[0]), *args[1:]), kwargs
        return args, kwargs | {first: of(kwargs[first])}

    def strides(model):
        found = []

        def note(module, _, out):
            for x in filter(torch.is_tensor, out if isinstance(out, tuple) else [out]):
                found.append(
                    [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1]
                )

        for path, layer in swapped.items():
            model.get_submodule(path).register_forward_hook(note)
            if is_transposed and layer.endswith("Block"):
                model.get_submodule(path).register_forward_pre_hook(transposed, with_kwargs=True)
        return tiny.run(model), found

    tiny = tiny_of(name)
    model = tiny.model()
    swapped = tiny.patch(model).swapped
    (output, found), (expected, wanted) = strides(model), strides(tiny.model())
    assert (same(output, expected), found) == (True, wanted)


@pytest.fixture
def without_the_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


class Pipeline(diffusers.DiffusionPipeline):
    def __init__(self, vae, transformer):
        self.register_modules(vae=vae, transformer=transformer)


@pytest.mark.usefixtures("without_the_collector", "without_grad")
@pytest.mark.parametrize(
    "options",
    [{}, {"repeatable": True, "batch_invariant": True}, {"attention": "int8", "exact_steps": 1}],
)
@pytest.mark.parametrize("name", IN_FULL)
def test_a_pipeline_is_freed_at_once_beside_its_report(tiny_of, name, options):
    tiny = tiny_of(name)
    pipeline = Pipeline(nn.Linear(1, 1), tiny.model())
    report = samebits.patch(pipeline, verify=False, **options)
    tiny.run(pipeline.transformer)
    assert "Swapped" in str(report)
    modules = [weakref.ref(m) for each in pipeline.components.values() for m in each.modules()]
    del pipeline
    assert [each() for each in modules if each() is not None] == []
    assert "Swapped" in str(report)


def test_a_forward_that_outlives_its_module_says_so(tiny_of):
    forward = tiny_of("wan").patched().blocks[0].forward
    with pytest.raises(ReferenceError, match="keep the module"):
        forward()


@pytest.mark.parametrize("name", EVERY_FAMILY)
def test_the_layers_run_through_the_stock_loader_alone(tiny_of, kernel, name):
    from kernels._internals.layer.layer import _validate_layer

    tiny, layers = tiny_of(name), kernel(name).layers
    model = tiny.model()
    for module in model.modules():
        if any(each.kind == name_of(type(module)) for each in tiny.layers.layers):
            layer = getattr(layers, type(module).__name__)
            _validate_layer(check_cls=type(module), cls=layer, repo=name)
            module.forward = MethodType(layer.forward, module)
    output, ran = tiny.fusions(model)
    assert (same(output, tiny.run(tiny.model())), ran) == (True, tiny.every_fusion)


def our_calls_in_a_block(tiny):
    model, given = tiny.patched(), []
    block = model.get_submodule(BLOCK)
    with block.register_forward_pre_hook(lambda _, *call: given.extend(call), with_kwargs=True):
        tiny.run(model)
    libraries = tuple(str(Path(each.__file__).parent) for each in (torch, diffusers))
    calls = calls_in(lambda: block(*given[0], **given[1]))[1:]
    return [code.co_qualname for code in calls if not code.co_filename.startswith(libraries)]


@pytest.mark.usefixtures("without_grad")
def test_a_flux_double_block_makes_at_most_100_python_calls_of_ours(tiny_of):
    ours = our_calls_in_a_block(tiny_of("flux"))
    assert 20 < len(ours) <= 100, ours


@pytest.mark.gpu
@pytest.mark.usefixtures("without_grad")
def test_one_of_real_size_whose_products_are_launched_makes_no_more(kernel):
    ours = our_calls_in_a_block(Real("flux", kernel("flux").FAMILY))
    assert 20 < len(ours) <= 100, ours
