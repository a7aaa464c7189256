{
  description = "samebits/adaln-norm-modulate: MiniMax-H3's RMSNorm and AdaLN modulation";

  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";

  outputs =
    { self, kernel-builder }:
    kernel-builder.lib.genKernelFlakeOutputs {
      inherit self;
      path = ./.;
    };
}
