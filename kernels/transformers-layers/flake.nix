{
  description = "samebits/transformers-layers: layers for the hooks of transformers";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
