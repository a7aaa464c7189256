{
  description = "samebits/hunyuan-video15: layers for diffusers' HunyuanVideo 1.5";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
