{
  description = "samebits/qwen-text: layers for transformers' Qwen3 and Qwen2.5-VL";
  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";
  outputs = inputs: import ../../kernels/_shared/outputs.nix inputs ./.;
}
