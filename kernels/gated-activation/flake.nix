{
  description = "samebits/gated-activation: a SiLU or GELU, its product and a concatenation";

  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";

  outputs =
    { self, kernel-builder }:
    kernel-builder.lib.genKernelFlakeOutputs {
      inherit self;
      path = ./.;
    };
}
