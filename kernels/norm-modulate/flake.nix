{
  description = "samebits/norm-modulate: a LayerNorm or an RMSNorm and its modulation";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
