{
  description = "samebits/qwen-image: layers for diffusers' Qwen-Image";

  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";

  outputs =
    { self, kernel-builder }:
    kernel-builder.lib.genKernelFlakeOutputs {
      inherit self;
      path = ./.;
    };
}
