"""Tiny models of transformers, whose norms have weights that are not all one."""

import torch
import transformers

SIZES = {
    **{"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2},
    **{"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None},
}


def language_model(kind, device="cpu", dtype=torch.bfloat16, attention=None, **sizes):
    config = transformers.AutoConfig.for_model(kind, **SIZES | sizes)
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
        for weight in model.parameters():
            weight.normal_(std=weight.shape[-1] ** -0.5 if weight.dim() > 1 else 1)
    return model.to(device, dtype).eval()


def prompts(device="cpu", padded=False):
    ids = torch.randint(2, 64, (2, 12), generator=torch.Generator().manual_seed(0))
    mask = torch.ones_like(ids)
    mask[0, : 3 * padded] = 0
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}


def generated_logits(model, inputs, **options):
    wanted = {"output_logits": True, "return_dict_in_generate": True, "disable_compile": True}
    found = model.generate(**inputs, max_new_tokens=4, do_sample=False, **wanted, **options)
    return torch.stack(found.logits)


def training_step(model, inputs):
    """The loss, and all the weights' gradients in one vector."""
    with torch.random.fork_rng([model.device] * (model.device.type == "cuda")):
        torch.manual_seed(0)
        loss = model.train()(**inputs, labels=inputs["input_ids"]).loss
        learned = [weight for weight in model.parameters() if weight.requires_grad]
        gradients = torch.autograd.grad(loss, learned)
    return loss[None], torch.cat([each.flatten() for each in gradients])
