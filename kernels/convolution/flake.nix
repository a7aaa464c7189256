{
  description = "samebits/convolution: 3 x 3 convolutions with cuDNN's bytes";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
