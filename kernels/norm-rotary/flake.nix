{
  description = "samebits/norm-rotary: the norm and rotary embedding of queries or keys";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../_shared/outputs.nix inputs ./.;
}
