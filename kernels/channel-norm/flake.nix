{
  description = "samebits/channel-norm: the norms over channels of video autoencoders";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
