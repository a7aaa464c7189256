{
  description = "samebits/adaln-norm-modulate: MiniMax-H3's RMSNorm and AdaLN modulation";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
