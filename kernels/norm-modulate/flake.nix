{
  description = "samebits/norm-modulate: a LayerNorm or an RMSNorm and its modulation";

  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";

  outputs =
    { self, kernel-builder }:
    kernel-builder.lib.genKernelFlakeOutputs {
      inherit self;
      path = ./.;
    };
}
