{
  description = "samebits/autoencoder-minimax-h3: layers for MiniMax-H3's autoencoder";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
