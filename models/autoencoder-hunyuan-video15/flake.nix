{
  description = "samebits/autoencoder-hunyuan-video15: layers for HunyuanVideo 1.5's autoencoder";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
