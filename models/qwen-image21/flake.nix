{
  description = "samebits/qwen-image21: layers for diffusers' Qwen-Image 2.1";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
