{
  description = "samebits/temporal-attention: attention with a temporal bias";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
