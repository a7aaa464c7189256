"""`batch_invariant=True`: a sample has the bytes that the stock model gives it alone."""

import copy
import importlib
import pickle
from types import MethodType

import pytest
import torch
from diffusers.hooks import FirstBlockCacheConfig
from h3_layouts import Packed
from patched import patch, same
from test_patch import tiny  # noqa: F401
from tiny_families import FAMILIES, MORE_FAMILIES, cases_of

import samebits
from samebits import SamebitsError

SHARED = ("img_ids", "txt_ids", "spatio_temporal_guidance_blocks")
SHARED += ("position_ids", "image_cond_ids", "control_hidden_states_scale")


def chosen(inputs, samples):
    """The batch of those samples, made by hand."""

    def of(name, value):
        if name in SHARED or not isinstance(value, torch.Tensor | list):
            return value
        if name.startswith("controlnet"):
            return [of("", each) for each in value]
        if isinstance(value, list):
            return [value[i % len(value)] for i in samples]
        return value[[i % len(value) for i in samples]]

    return {name: of(name, value) for name, value in inputs.items()}


def sample(model, inputs, index):
    return torch.cat([out[index].flatten() for out in model(**inputs, return_dict=False)])


def invariant(tiny, model=None):  # noqa: F811
    model = model or tiny.model()
    samebits.patch(model, batch_invariant=True, family=tiny.layers)
    return model


@pytest.mark.parametrize(
    ("name", "case"),
    [
        *((name, case) for name in FAMILIES for case in cases_of(name)),
        *((name, "bf16") for name in MORE_FAMILIES if name != "z-image-controlnet"),
    ],
)
def test_a_sample_has_its_own_bytes_at_any_place_of_any_batch(tiny_of, name, case):
    family = tiny_of(name, case)
    inputs, stock, model = family.fixed | family.values, family.model(), invariant(family)
    alone = [sample(stock, chosen(inputs, [i]), 0) for i in (0, 1)]
    for samples in ([1], [1, 0, 1]):
        outputs = model(**chosen(inputs, samples)).to_tuple()
        found = [torch.cat([out[i].flatten() for out in outputs]) for i in range(len(samples))]
        assert all(same(each, alone[i]) for each, i in zip(found, samples, strict=True))


def test_stock_gives_a_sample_other_bytes_in_a_batch(tiny_of):
    """The control."""
    family = tiny_of("wan", "fp32")
    inputs, stock = family.fixed | family.values, family.model()
    assert not same(
        sample(stock, chosen(inputs, [0] * 8), 0), sample(stock, chosen(inputs, [0]), 0)
    )


def test_h3_splits_no_timestep_even_if_it_has_one_for_each_sample(tiny):  # noqa: F811
    inputs = Packed().inputs(tiny.device, batch=2)
    inputs["timestep"] = torch.tensor([0.2, 0.7], device=tiny.device)
    inputs["timestep_indices"] = inputs["token_tags"] % 2
    second = inputs | {name: x[1:].clone() for name, x in inputs.items() if "hidden" in name}
    model, alone = (tiny.model(attention_head_dim=128) for _ in range(2))
    patch(alone, temporal_bias=True)
    report = patch(model, temporal_bias=True, batch_invariant=True)
    assert same(sample(model, inputs, 1), sample(alone, second, 0))
    assert (report.batch_invariant, "Batch-invariant:" in str(report)) == ([""], True)


@pytest.mark.parametrize("name", ["flux", "flux2"])
def test_each_sample_keeps_its_own_position_ids(tiny_of, name):
    family = tiny_of(name)
    inputs = family.fixed | family.values
    ids = inputs["img_ids"].reshape(-1, *inputs["img_ids"].shape[-2:])[0]
    batch = chosen(inputs, [0, 1]) | {"img_ids": torch.stack([ids, 2 * ids])}
    alone = chosen(inputs, [1]) | {"img_ids": 2 * ids}
    assert same(sample(invariant(family), batch, 1), sample(family.model(), alone, 0))


def test_a_trace_has_a_call_for_each_sample(tiny_of):
    family = tiny_of("wan")
    inputs, model, stock = family.fixed | family.values, invariant(family), family.model()
    with samebits.trace(model) as batch:
        model(**chosen(inputs, [0, 1]))
    with samebits.trace(stock) as alone:
        stock(**chosen(inputs, [1]))
    assert samebits.diff(batch, alone, calls=(1, 0)) is None
    assert "pass calls=(m, n)" in str(samebits.diff(batch, alone))
    assert "calls=" not in str(samebits.diff(batch, alone, calls=(0, 0)))
    assert samebits.diff(batch, alone, calls=(0, 0)) is not None
    with pytest.raises(SamebitsError, match="pick it with calls="):
        samebits.diff(batch, alone, samples=(1, 0))


def test_a_trace_leaves_out_a_copy_and_sees_a_compiled_model_whole(tiny_of):
    family = tiny_of("wan")
    inputs, model = chosen(family.fixed | family.values, [0]), invariant(family)
    runs = []
    for with_copy in (True, False):
        with samebits.trace(model) as run:
            if with_copy:
                copy.deepcopy(model)(**chosen(family.fixed | family.values, [1]))
            model(**inputs)
        runs.append(run)
    assert samebits.diff(*runs) is None

    model.compile(backend="eager")
    with torch.compiler.set_stance("force_eager"), samebits.trace(model) as run:
        model(**inputs)
    assert samebits.diff(run, runs[1]) is None


def test_measure_keeps_it_beneath_a_later_wrapper(tiny_of):
    family = tiny_of("wan", "fp32")
    inputs, model = chosen(family.fixed | family.values, [0] * 8), invariant(family)
    model.forward = lambda forward=model.forward, **given: forward(**given)
    expected = sample(model, inputs, 0)
    assert samebits.measure(model, **inputs).differ > 0
    assert same(sample(model, inputs, 0), expected)


def test_a_lora_trains_on_a_batch_under_checkpointing(tiny_of):
    peft = pytest.importorskip("peft")
    family = tiny_of("flux")
    inputs, stock = family.fixed | family.values, family.model()
    stock.add_adapter(peft.LoraConfig(r=2, target_modules=["to_q"], init_lora_weights=False))
    model = invariant(family, copy.deepcopy(stock))
    model.enable_gradient_checkpointing()
    scale = {"joint_attention_kwargs": {"scale": 0.5}}
    output = sample(model, chosen(inputs, [0, 1]) | scale, 1)
    assert same(output, sample(stock, chosen(inputs, [1]) | scale, 0))
    output.float().square().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters() if weight.requires_grad)


@pytest.mark.parametrize("patched_first", [False, True])
def test_it_holds_through_accelerates_autocast_and_after_its_removal(tiny_of, patched_first):
    utils = pytest.importorskip("accelerate.utils")
    family = tiny_of("wan", "fp32")
    inputs, stock, model = family.fixed | family.values, family.model(), family.model()

    def prepare(model):
        """What `Accelerator.prepare` does to a model, which would also set a global state."""
        model._original_forward = model.forward
        cast = torch.autocast(family.device.type, torch.bfloat16)(model.forward.__func__)
        model.forward = MethodType(utils.convert_outputs_to_fp32(cast), model)

    if patched_first:
        invariant(family, model)
    prepare(stock), prepare(model)
    if not patched_first:
        invariant(family, model)
    for _ in range(2):
        assert same(
            sample(model, chosen(inputs, [0] * 8), 7), sample(stock, chosen(inputs, [0]), 0)
        )
        for each in (stock, model):
            utils.extract_model_from_parallel(each, keep_fp32_wrapper=False)


def test_what_ties_samples_together_raises(tiny_of):
    family = tiny_of("flux")
    inputs, model = chosen(family.fixed | family.values, [0, 1]), invariant(family)
    with pytest.raises(RuntimeError, match=r"timestep is \(3,\); expected 2 samples"):
        model(**inputs | {"timestep": torch.ones(3)})
    with pytest.raises(RuntimeError, match="not known whether return_dict has a part for each"):
        model(**inputs, return_dict=torch.ones(2))

    model.transformer_blocks[0].ff.net[1].train().p = 0.1
    with pytest.raises(RuntimeError, match=r"ff\.net\.1 drops values at random"):
        model(**inputs)
    model.eval().enable_cache(FirstBlockCacheConfig())
    with pytest.raises(RuntimeError, match="keeps state between calls"):
        model(**inputs)
    with pytest.raises(SamebitsError, match="keeps state between calls"):
        invariant(family, model)
    with pytest.raises(SamebitsError, match=r"knows the samples only in the forward of .*FluxT"):
        invariant(family, model.transformer_blocks)


@pytest.mark.parametrize("cause", ["drops values at random", "keeps state between calls"])
def test_it_raises_too_if_the_cause_comes_after_a_compiled_call(tiny_of, cause):
    family = tiny_of("wan")
    inputs, model = chosen(family.fixed | family.values, [0, 1]), invariant(family)
    dropout = model.blocks[0].ffn.net[1]
    dropout.p = 0.1
    torch.compiler.reset()
    compiled = torch.compile(model, backend="eager")
    assert same(sample(compiled, inputs, 1), sample(model, inputs, 1))
    if "random" in cause:
        dropout.train()
    else:
        model.enable_cache(FirstBlockCacheConfig())
    with pytest.raises(RuntimeError, match=cause):
        compiled(**inputs)


def test_it_stays_until_it_is_turned_off(tiny_of):
    family = tiny_of("wan", "fp32")
    inputs, model = family.fixed | family.values, invariant(family)
    alone = sample(family.model(), chosen(inputs, [0]), 0)
    with pytest.raises(pickle.PicklingError, match="unpatch the model first"):
        pickle.dumps(model)
    assert family.patch(model).batch_invariant == [""]
    assert same(sample(model, chosen(inputs, [0] * 8), 0), alone)
    assert samebits.patch(model, batch_invariant=False, family=family.layers).batch_invariant == []
    assert not same(sample(model, chosen(inputs, [0] * 8), 0), alone)


def test_the_ratio_of_the_grpo_example_is_exactly_1(registry, monkeypatch, capsys):
    pytest.importorskip("peft")
    monkeypatch.syspath_prepend(registry.root / "examples")
    example = importlib.import_module("grpo")
    monkeypatch.setattr(example, "SIGMAS", [1.0, 0.0])
    monkeypatch.setattr(samebits, "patch", patch)
    with torch.random.fork_rng():
        example.main()
    assert capsys.readouterr().out.splitlines()[-1].split() == ["patched", "0", "of", "4", "0"]
