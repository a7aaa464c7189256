{
  description = "samebits/stable-diffusion: layers for diffusers' Stable Diffusion 1.5 and XL";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
