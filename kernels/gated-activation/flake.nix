{
  description = "samebits/gated-activation: a SiLU or GELU, its product and a concatenation";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
