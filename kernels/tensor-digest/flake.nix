{
  description = "samebits/tensor-digest: a hash of each sample of a tensor";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
