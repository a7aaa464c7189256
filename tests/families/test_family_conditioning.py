"""Ways to condition one family's model that have code of their own."""

import torch
from diffusers.models.embeddings import ImageProjection, MultiIPAdapterImageProjection
from diffusers.models.transformers import transformer_flux as flux
from diffusers.models.transformers import transformer_flux2 as flux2
from patched import same
from tiny_families import fusions


def test_an_ip_adapter_leaves_the_single_blocks_fused(tiny_of):
    tiny = tiny_of("flux")
    model = tiny.model()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model.encoder_hid_proj = MultiIPAdapterImageProjection([ImageProjection(8, 16, 4)])
        for block in model.transformer_blocks:
            block.attn.set_processor(flux.FluxIPAdapterAttnProcessor(128, 16))
        image = torch.randn(2, 1, 8).to(tiny.device, torch.bfloat16)
    model.to(tiny.device, torch.bfloat16)

    def run():
        return tiny.run(model, joint_attention_kwargs={"ip_adapter_image_embeds": [image]})

    expected = run()
    report = tiny.patch(model)
    output, ran = fusions(run)
    assert (same(output, expected), ran) == (True, tiny.all_but(norm_rotary=4))
    assert list(report.unfused) == [f"transformer_blocks.{i}.attn.processor" for i in (0, 1)]


def test_flux2s_key_value_cache_keeps_its_bytes(tiny_of):
    tiny = tiny_of("flux2")
    model = tiny.model()
    for block in model.transformer_blocks:
        block.attn.set_processor(flux2.Flux2KVAttnProcessor())
    for block in model.single_transformer_blocks:
        block.attn.set_processor(flux2.Flux2KVParallelSelfAttnProcessor())

    def two_steps():
        inputs = tiny.values | tiny.fixed
        first = model(**inputs, kv_cache_mode="extract", num_ref_tokens=4)
        inputs |= {
            "hidden_states": inputs["hidden_states"][:, 4:],
            "img_ids": inputs["img_ids"][4:],
        }
        second = model(**inputs, kv_cache_mode="cached", kv_cache=first.kv_cache)
        return torch.cat([first.sample, second.sample], dim=1)

    expected = two_steps()
    tiny.patch(model)
    output, ran = fusions(two_steps)
    each_step = tiny.all_but(norm_rotary=8, gated_activation=2)
    assert (same(output, expected), ran) == (True, {op: 2 * n for op, n in each_step.items()})
