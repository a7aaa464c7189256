{
  description = "samebits/z-image-controlnet: layers for diffusers' Z-Image ControlNet";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
