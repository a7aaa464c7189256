{
  description = "samebits/adaln-gate-residual: MiniMax-H3's gated residual";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
