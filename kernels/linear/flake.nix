{
  description = "samebits/linear: a matrix product with the bytes of F.linear, and the work after it";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
