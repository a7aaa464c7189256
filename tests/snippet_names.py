"""Tiny stand-ins for the names that the docs' snippets take as given, such as `pipeline`."""

import diffusers
import torch
from h3_layouts import Packed
from tiny_language import language_model

import samebits
from samebits.spec import Draw

S, H = 4, 128


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def flux():
    sizes = {"num_attention_heads": 1, "joint_attention_dim": 16, "pooled_projection_dim": 16}
    model = diffusers.FluxTransformer2DModel(num_layers=1, num_single_layers=1, **sizes)
    return model.bfloat16().eval()


def flux_inputs():
    return {
        "hidden_states": normal(1, S, 64),
        "encoder_hidden_states": normal(1, S, 16),
        "pooled_projections": normal(1, 16),
        "timestep": torch.tensor([0.5]),
        "img_ids": torch.zeros(S, 3),
        "txt_ids": torch.zeros(S, 3),
    }


class TinyFlux(diffusers.FluxPipeline):
    """Takes any prompt, and makes a small picture in two steps."""

    def __call__(self, prompt, **given):
        small = {"height": 4, "width": 4, "num_inference_steps": 2}
        embedded = {"prompt_embeds": normal(1, S, 16), "pooled_prompt_embeds": normal(1, 16)}
        return super().__call__(**given | small | embedded)


def flux_pipeline(*_, **__):
    sizes = {"block_out_channels": (4,), "norm_num_groups": 2, "latent_channels": 16}
    vae = diffusers.AutoencoderKL(**sizes, shift_factor=0.1).bfloat16()
    return TinyFlux(diffusers.FlowMatchEulerDiscreteScheduler(), vae, *[None] * 4, flux())


def h3(registry):
    case = registry.op("minimax-h3").spec.function("layers").cases[0]
    model = case.make(Draw("", torch.device("cpu"), portable=True))["setting"].model
    sizes = {"attention_head_dim": 128, "num_attention_heads": 2}
    return type(model).from_config(model.config, **sizes).bfloat16().eval()


class TinyH3(diffusers.DiffusionPipeline):
    """Runs one forward with a guide video, whatever it is given."""

    def __init__(self, transformer, transformer_ref):
        self.register_modules(transformer=transformer, transformer_ref=transformer_ref)

    @torch.no_grad()
    def __call__(self, *_, **__):
        return self.transformer_ref(**Packed().inputs(torch.device("cpu")))


def llama():
    from transformers import LlamaConfig, LlamaModel

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    return LlamaModel(LlamaConfig(vocab_size=8, num_hidden_layers=1, **sizes))


def qwen3(name, **options):
    """Loads a tiny model from the working directory, with the options given."""
    model = language_model("qwen3")
    model.save_pretrained("qwen3")
    return type(model).from_pretrained("qwen3", **options)


def tensors(names, *shape, dtype=torch.bfloat16):
    return {name: lambda: normal(*shape, dtype=dtype) for name in names.split()}


def indices(names):
    return {name: lambda: torch.zeros(S, dtype=torch.long) for name in names.split()}


EVERYWHERE = {
    "samebits": lambda: samebits,
    "torch": lambda: torch,
    "pipeline": flux_pipeline,
    "any_pipeline": flux_pipeline,
    "model": flux,
    "transformer": flux,
    "inputs": flux_inputs,
    "prompt": lambda: "A cat",
    "eps": lambda: 1e-6,
    "attention": torch.nn.Identity,
    "mask": lambda: torch.ones(S, S, dtype=torch.bool),
    "timesteps": lambda: torch.arange(2.0),
    **tensors("x y residual value attended projected tensor", 1, S, H),
    **tensors("gate shift scale", 1, 1, H),
    **tensors("q k v", 1, 2, S, H),
    **tensors("weight q_weight k_weight text_weight image_weight", H),
    **tensors("table t0 t1", H, dtype=torch.float32),
    **indices("indices timestep_indices token_tags"),
}


def by_page(registry):
    """The names that mean something else on one page, by its file's or its package's name."""
    lookups = tensors("gate shift scale", 3, H)
    return {
        "temporal": {
            "pipeline": lambda: TinyH3(h3(registry), h3(registry)),
            "transformer": lambda: h3(registry),
            "guide_video": list,
        },
        "adaln-gate-residual": lookups,
        "adaln-norm-modulate": lookups,
        "adaln-row-gather": tensors("table", 3, 6 * H),
        "exact-inductor": {
            "graph": lambda: torch.fx.symbolic_trace(lambda x: (x * 2,)),
            "example_inputs": lambda: [normal(S, H)],
            "inputs": lambda: [normal(S, H)],
        },
        "norm-rotary": tensors("q text_q image_q", 1, S, H)
        | tensors("cos sin text_cos text_sin image_cos image_sin", S, H, dtype=torch.float32),
        "qk-norm-rotary": tensors("q k", 1, S, 2, H) | tensors("cos sin", S, 96),
        "rotary": tensors("q k", 1, 1, 1, H)
        | tensors("cos sin x1 x2 out1 out2", 1, 1, H // 2)
        | {"model": llama},
        "temporal-attention": {
            name: lambda: normal(1, 1, 1, H).to("meta").expand(1, 1, 8516 + 22 * 1560, H)
            for name in "qkv"
        },
    }
