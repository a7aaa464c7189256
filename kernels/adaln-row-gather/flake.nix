{
  description = "samebits/adaln-row-gather: MiniMax-H3's AdaLN row gather";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
