{
  description = "samebits/qwen-image: layers for diffusers' Qwen-Image";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
