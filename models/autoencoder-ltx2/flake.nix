{
  description = "samebits/autoencoder-ltx2: layers for LTX-2's autoencoder";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
