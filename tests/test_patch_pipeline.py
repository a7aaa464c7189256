"""`samebits.patch` on whole pipelines, tiny and with random weights."""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import diffusers
import pytest
import torch
from diffusers.models.activations import SwiGLU
from diffusers.models.embeddings import Timesteps
from diffusers.modular_pipelines import SequentialPipelineBlocks
from diffusers.modular_pipelines.minimax_h3 import MiniMaxH3Blocks
from test_patch import EVERY_FUSION, Doubling, fusions, patch, same, tiny  # noqa: F401
from torch import nn

import samebits
from samebits import SamebitsError
from samebits.formats.model import Model
from samebits.patching import families


class TwoExperts(diffusers.DiffusionPipeline):
    def __init__(self, vae, transformer, transformer_2):
        self.register_modules(vae=vae, transformer=transformer, transformer_2=transformer_2)


@pytest.fixture
def h3(tiny):  # noqa: F811
    def experts(**given):
        """Its VAE has modules of the general classes for which H3's package has layers."""
        vae = nn.Sequential(Timesteps(4, True, 0), SwiGLU(4, 4))
        models = {"transformer": tiny.real_heads(), "transformer_2": tiny.real_heads()}
        return TwoExperts(vae, **models | given)

    tiny.real_heads = partial(tiny.model, attention_head_dim=128)
    tiny.experts = experts
    tiny.fusions = lambda model: fusions(lambda: tiny.run(model))[1]
    return tiny


def components_in(report):
    return {name.partition(".")[0] for name in (*report.swapped, *report.left)}


def is_stock(model):
    return not any("forward" in vars(module) for module in model.modules())


def from_embeddings(h3, task=None):
    """H3's own modular pipeline, without the steps that encode. With a task it only denoises."""
    steps = MiniMaxH3Blocks().sub_blocks
    blocks = SequentialPipelineBlocks.from_blocks_dict({n: steps[n] for n in ("denoise", "decode")})
    pipeline = (steps["denoise"].sub_blocks[task] if task else blocks).init_pipeline()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        vae = diffusers.AutoencoderKLMiniMaxH3(
            block_out_channels=(4,) * 6,
            layers_per_block=1,
            norm_num_groups=2,
            decoder_num_layers=1,
            decoder_num_attention_heads=1,
            decoder_attention_head_dim=16,
        )
        audio_vae = diffusers.AutoencoderKLMiniMaxH3Audio(
            encoder_dim=2,
            latent_dim=32,
            num_attention_heads=1,
            decoder_dim=128,
            resblock_kernel_sizes=(3,),
            resblock_dilation_sizes=((1,),),
            latents_mean=[0.0] * 32,
            latents_std=[1.0] * 32,
        )
    pipeline.update_components(
        transformer=h3.model(),
        transformer_ref=h3.model(),
        vae=vae.eval().to(h3.device),
        audio_vae=audio_vae.eval().to(h3.device),
        scheduler=diffusers.MiniMaxH3Scheduler(shift=12.0),
        audio_scheduler=diffusers.MiniMaxH3Scheduler(shift=3.0),
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
def test_a_modular_pipeline_keeps_its_pixels(h3):
    pipeline, forwards = from_embeddings(h3), []
    pipeline.transformer.register_forward_hook(lambda *_: forwards.append(None))

    def pixels():
        forwards.clear()
        generator = torch.Generator().manual_seed(0)
        return pipeline(
            prompt_embeds=torch.randn(1, 5, 16, generator=generator).to(h3.device),
            text_token_tags=torch.full((5,), pipeline.text_tag),
            height=32,
            width=32,
            num_inference_steps=3,
            generator=generator,
            output_type="pt",
            output="videos",
        )

    expected = pixels()
    report = patch(pipeline)
    video, ran = fusions(pixels)
    assert same(video, expected)
    assert expected.std() > 0.01
    assert len(forwards) > 1
    assert components_in(report) == {"transformer", "transformer_ref", "vae"}
    assert (h3.fusions(pipeline.transformer_ref), report.unfused) == (EVERY_FUSION, {})
    swiglus = [module for module in pipeline.vae.modules() if isinstance(module, SwiGLU)]
    assert [is_stock(module) for module in swiglus] == [False]
    samebits.unpatch(pipeline.vae)
    _, without_vae = fusions(pixels)
    assert without_vae == {name: count * len(forwards) for name, count in EVERY_FUSION.items()}
    assert sum(ran.values()) > sum(without_vae.values())
    samebits.unpatch(pipeline)
    assert is_stock(pipeline.transformer)
    assert is_stock(pipeline.transformer_ref)


def test_both_experts_are_patched_and_unpatched_and_nothing_else(h3):
    pipeline = h3.experts()
    report = patch(pipeline)
    assert h3.fusions(pipeline.transformer) == h3.fusions(pipeline.transformer_2) == EVERY_FUSION
    assert is_stock(pipeline.vae)
    assert "  transformer_2.transformer_blocks.*.ff.net.0 (2): SwiGLU\n" in str(report)
    samebits.unpatch(pipeline)
    assert h3.fusions(pipeline.transformer) == h3.fusions(pipeline.transformer_2) == {}
    assert report.unfused == dict.fromkeys(report.swapped, "it is no longer patched")


@pytest.mark.parametrize(
    "second",
    [lambda first: None, lambda first: first, partial(torch.compile, backend="eager")],
    ids=["none", "the same", "the same, compiled"],
)
def test_a_missing_or_repeated_component_adds_nothing(h3, second):
    model = h3.real_heads()
    report = patch(h3.experts(transformer=model, transformer_2=second(model)), repeatable=True)
    alone = patch(h3.real_heads(), repeatable=True)
    assert list(report.swapped) == [f"transformer.{name}" for name in alone.swapped]


def test_a_component_that_was_compiled_and_run_follows_the_patch(h3):
    torch.compiler.reset()
    compiled = torch.compile(h3.model(), fullgraph=True, backend="eager")
    pipeline, expected = h3.experts(transformer=compiled, transformer_2=None), h3.run(compiled)
    assert components_in(patch(pipeline)) == {"transformer"}
    assert same(h3.run(compiled), expected)
    assert h3.fusions(compiled) == EVERY_FUSION
    samebits.unpatch(pipeline)
    assert h3.fusions(compiled) == {}


@pytest.fixture
def with_a_decoder(registry, kernel, monkeypatch):
    """A package for the VAE. Like H3's it has a layer for SwiGLU, but none for Timesteps."""
    ours, op = kernel("minimax-h3").FAMILY, registry.op("minimax-h3")
    swiglu = next(layer for layer in ours.layers if layer.name == "SwiGLU")
    theirs = replace(ours, layers=(replace(swiglu, forward=lambda module, call, x: "theirs"),))
    classes = ["diffusers.models.embeddings:Timesteps"]
    decoder, load = registry.op("wan"), families._family
    stated = {op: op.entry.model, decoder: Model(title="A VAE", role="decoder", classes=classes)}
    monkeypatch.setattr(families, "_stated", lambda _: stated)
    monkeypatch.setattr(
        families, "_family", lambda v, on: theirs if v.metadata.name == "wan" else load(v, on)
    )


@pytest.mark.usefixtures("with_a_decoder")
def test_each_component_gets_its_own_layers_and_only_a_denoiser_the_options(h3):
    pipeline = h3.experts(transformer_2=None)
    pipeline.transformer.time_proj = nn.Identity()  # Or the decoder's package would serve it too.
    report = patch(pipeline, attention="int8", exact_steps=1, batch_invariant=True)
    assert [name for name in report.swapped if name.startswith("vae")] == ["vae.1"]
    assert (pipeline.vae[1](None), report.batch_invariant) == ("theirs", ["transformer"])
    assert report.approximate
    with pytest.raises(SamebitsError, match=r"attention= is for a denoiser, .* in Sequential"):
        patch(pipeline.vae, attention="int8")


def custom_processor(h3):
    model = h3.real_heads()
    model.transformer_blocks[1].attn.set_processor(Doubling())
    return model


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (custom_processor, {"repeatable": True}, r"transformer_2\.\S+ cannot be repeatable"),
        (lambda h3: h3.model(), {"attention": "int8"}, r"transformer_2\.\S+ cannot run int8"),
        (lambda h3: h3.model().norm_out, {"attention": "sol"}, "transformer_2 has no attention"),
    ],
)
def test_if_one_component_cannot_honour_an_option_none_changes(h3, second, options, message):
    pipeline = h3.experts(transformer_2=second(h3))
    with pytest.raises(SamebitsError, match=message):
        patch(pipeline, **options)
    assert is_stock(pipeline.transformer)
    assert is_stock(pipeline.transformer_2)


def test_if_one_component_cannot_be_unpatched_none_is(h3):
    pipeline = h3.experts()
    patch(pipeline)
    block = pipeline.transformer_2.transformer_blocks[0]
    block.forward = partial(block.forward)
    with pytest.raises(SamebitsError, match=r"transformer_2\.transformer_blocks\.0: a wrapper"):
        samebits.unpatch(pipeline)
    assert h3.fusions(pipeline.transformer) == EVERY_FUSION


def test_a_component_that_is_loaded_later_gets_the_pipelines_options(h3):
    pipeline = h3.experts(transformer_2=None)
    patch(pipeline, repeatable=True)
    pipeline.transformer_2 = h3.real_heads()
    attention = patch(pipeline).attention
    assert {name.partition(".")[0] for name in attention} == {"transformer", "transformer_2"}
    patch(pipeline.transformer, repeatable=False)
    assert {name.partition(".")[0] for name in patch(pipeline).attention} == {"transformer_2"}
    samebits.unpatch(pipeline)
    assert patch(pipeline).attention == {}


@pytest.mark.parametrize("call", [patch, samebits.unpatch, samebits.measure])
@pytest.mark.parametrize(
    ("given", "found"),
    [("a/repo", "has type str"), (None, "has type NoneType"), (nn.Linear, "is the class Linear")],
)
def test_what_is_neither_a_module_nor_a_pipeline_is_refused(call, given, found):
    with pytest.raises(SamebitsError, match=f"model {found}; expected a torch.nn.Module or a"):
        call(given)


def test_a_pipeline_that_cannot_be_patched_is_told_why(h3, kernel):
    with pytest.raises(SamebitsError, match=r"any component of TwoExperts \(vae\).*MiniMax-H3"):
        patch(h3.experts(transformer=None, transformer_2=None))
    with pytest.raises(SamebitsError, match="holds no model; load its components"):
        patch(MiniMaxH3Blocks().init_pipeline())
    with pytest.raises(SamebitsError, match="family= does not say which components"):
        patch(h3.experts(), family=kernel("minimax-h3").FAMILY)
    pipeline = h3.experts()
    pipeline.register_modules(unexpected=None)
    with pytest.raises(SamebitsError, match="cannot list its components"):
        patch(pipeline)


def test_the_error_lists_every_family_once(monkeypatch):
    class Package:
        def __init__(self, title):
            self.entry = SimpleNamespace(model=Model(title=title, classes=["some:Block"]))

    shipped = SimpleNamespace(select=lambda _: map(Package, ["Oak 2", "elm", "Ash.1"]))
    own = SimpleNamespace(select=lambda _: map(Package, ["Oak 2", "Fir"]), shipped=shipped)
    monkeypatch.setattr(families, "open_registry", lambda _: own)
    with pytest.raises(
        SamebitsError, match=r"for Linear\. samebits serves Ash\.1, elm, Fir and Oak 2\. "
    ):
        patch(nn.Linear(1, 1))


@pytest.mark.parametrize("container", ["layers", "single_transformer_blocks", "noise_refiner"])
def test_the_report_groups_any_numbered_container(h3, container):
    def stack(depth):
        return nn.ModuleDict({container: h3.model().transformer_blocks[:depth]})

    assert f"  {container}.* (1): MiniMaxH3TransformerBlock\n" in str(patch(stack(1)))
    nested = nn.ModuleDict({"net_2": nn.ModuleList([stack(2), stack(2)])})
    assert str(patch(nested)).splitlines() == [
        "Swapped:",
        f"  net_2.*.{container}.* (4): MiniMaxH3TransformerBlock",
        f"  net_2.*.{container}.*.attn (4): MiniMaxH3Attention",
        f"  net_2.*.{container}.*.ff.net.0 (4): SwiGLU",
    ]
