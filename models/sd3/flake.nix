{
  description = "samebits/sd3: layers for diffusers' Stable Diffusion 3";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
