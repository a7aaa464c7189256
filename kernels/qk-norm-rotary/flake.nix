{
  description = "samebits/qk-norm-rotary: RMSNorm and rotary embedding of q and k";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
