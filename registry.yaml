# Written by `samebits sync` from the packages, and pinned by `samebits publish`.
format: 3
ops:
  adaln-gate-residual:
    path: kernels/adaln-gate-residual
    repo_id: samebits/adaln-gate-residual
    versions:
      1:
        source_hash: ac2a28fc9d9ae7341412a8b6d4103e58ea1d6e1ab4f3c4ef744821d0002f22c3
        backends: [cpu, cuda]
        functions:
          gate_residual:
            reference: the gated residual of diffusers' MiniMaxH3TransformerBlock.forward
            claims:
            - kind: bitwise
              tensors: [out, residual.grad, y.grad]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, residual.grad, y.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [out, y.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, residual.grad, y.grad, gate.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [gate.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: (max(16, B * S / 512 + 1) + 528) * 2^-24 * sum(|term|), then one rounding;
                an RMS error no larger than eager''s'
        records: [kernels/adaln-gate-residual/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/adaln-gate-residual/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  adaln-norm-modulate:
    path: kernels/adaln-norm-modulate
    repo_id: samebits/adaln-norm-modulate
    versions:
      1:
        source_hash: 4b8c6ce957ba1dc54686327c494191da4e06f77e2fe417db57c462b09f631b9f
        backends: [cpu, cuda]
        functions:
          norm_modulate:
            reference: the norm and modulation of diffusers' MiniMaxH3TransformerBlock.forward
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, x.grad, weight.grad, shift.grad, scale.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, weight.grad, shift.grad, scale.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for x and
                2 * max(16, B * S / 256 + 1) + 320 for the others; an RMS error no larger than eager''s'
        records: [kernels/adaln-norm-modulate/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/adaln-norm-modulate/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  adaln-row-gather:
    path: kernels/adaln-row-gather
    repo_id: samebits/adaln-row-gather
    versions:
      1:
        source_hash: 25baf8699ee2b7fcd19b6279a7c4b3fd146a1ad2e717a9a5aab2e5bbe5025cc5
        backends: [cpu, cuda]
        functions:
          adaln_row_gather:
            reference: the six index_select calls of diffusers' MiniMaxH3TransformerBlock.forward
            claims:
            - kind: bitwise
              tensors: [shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp, gate_mlp]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp, gate_mlp]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp, gate_mlp, table.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [shift_msa, scale_msa, gate_msa, shift_mlp, scale_mlp, gate_mlp, table.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [table.grad]
              devices: [cpu, cuda]
              bound: 'against the fp64 sum of a row''s n terms: (min(n, 32) + ceil(log2(ceil(n / 32))))
                * 2^-24 * sum(|term|) short of overflow, then one rounding; in bfloat16, 99.9% of each
                case is correctly rounded'
          row_gather:
            reference: torch.index_select
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, table.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [out, table.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [table.grad]
              devices: [cpu, cuda]
              bound: 'against the fp64 sum of a row''s n terms: (min(n, 32) + ceil(log2(ceil(n / 32))))
                * 2^-24 * sum(|term|) short of overflow, then one rounding; in bfloat16, 99.9% of each
                case is correctly rounded'
        records: [kernels/adaln-row-gather/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/adaln-row-gather/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  attention:
    path: kernels/attention
    repo_id: samebits/attention
    versions:
      1:
        source_hash: ec430fb0834afbec67ca4216ad5a93238067ee6627b0a7f3224f44780a3bc985
        backends: [cpu, cuda]
        functions:
          attention:
            reference: torch's scaled_dot_product_attention
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [q.grad, k.grad, v.grad]
              devices: [cuda]
              bound: 'against fp64: at most 1.5 times torch''s error, and a relative error of at most
                0.004, or 0.005 where the scores spread as widely as 10'
              unless: [queries that see no key]
            - kind: repeatable
              tensors: [out, q.grad, k.grad, v.grad]
              devices: [cpu, cuda]
          scaled_dot_product_attention:
            reference: torch's scaled_dot_product_attention
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [kernels/attention/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/attention/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  channel-norm:
    path: kernels/channel-norm
    repo_id: samebits/channel-norm
    versions:
      1:
        source_hash: 0ac9a05f8b820e73adec158304da0815c4fb17bf12bac8e20b203b94487ae689
        backends: [cpu, cuda]
        functions:
          channel_norm:
            reference: diffusers' WanRMS_norm and PerChannelRMSNorm
            claims:
            - kind: bitwise
              tensors: [out, sum]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, sum]
              devices: [cuda]
        records: [kernels/channel-norm/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/channel-norm/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  convolution:
    path: kernels/convolution
    repo_id: samebits/convolution
    versions:
      1:
        source_hash: ecff3109e7dd940e912b4df593a4619cffc6f9d77c1d4d52b8a0b41f7ded7072
        backends: [cpu, cuda]
        functions:
          conv2d:
            reference: torch's conv2d
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
          conv3d:
            reference: torch's conv3d
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [kernels/convolution/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/convolution/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  exact-inductor:
    path: kernels/exact-inductor
    repo_id: samebits/exact-inductor
    versions:
      1:
        source_hash: da3b3edcf91791b977b28aa01d6d5a0f70b3772b664f7902b75556cc1e99bde7
        backends: [cpu, cuda]
        functions:
          allowed:
            reference: each operation in eager PyTorch
            claims:
            - kind: bitwise
              tensors: [sum, difference, product, quotient, with numbers, plus zero, square, negation,
                silu, sigmoid, to bf16, to fp16, two dtypes, broadcast, chain, assigned, convolved, moved]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [sum, difference, product, quotient, with numbers, plus zero, square, negation,
                silu, sigmoid, to bf16, to fp16, two dtypes, broadcast, chain, assigned, convolved, moved]
              devices: [cpu, cuda]
        records: [kernels/exact-inductor/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/exact-inductor/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  gate-residual:
    path: kernels/gate-residual
    repo_id: samebits/gate-residual
    versions:
      1:
        source_hash: 11b9228c3e03aa2cd58b36489563ec3a53d4cefc600309746ee7fb8f6e500ef4
        backends: [cpu, cuda]
        functions:
          gate_residual:
            reference: eager PyTorch's residual + gate * y
            claims:
            - kind: bitwise
              tensors: [out, residual.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, residual.grad, y.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, y.grad, gate.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [y.grad, gate.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
          with_table:
            reference: eager PyTorch's residual + gate * y
            claims:
            - kind: bitwise
              tensors: [out, residual.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, residual.grad, y.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, y.grad, gate.grad, table.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [y.grad, gate.grad, table.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
              unless: [a half type with round_once]
            - kind: bounded
              tensors: [y.grad, gate.grad, table.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows'
              unless: [a rounding to the dtype at each step]
        records: [kernels/gate-residual/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/gate-residual/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  gated-activation:
    path: kernels/gated-activation
    repo_id: samebits/gated-activation
    versions:
      1:
        source_hash: 49f147237f266f8163a7e0200e1effaa1120f98c8796b9c49c3651537e1f507a
        backends: [cpu, cuda]
        functions:
          gated_activation:
            reference: torch's silu or gelu, an eager product and torch.cat
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad, value.grad]
              devices: [cuda]
            - kind: repeatable
              tensors: [out, x.grad, value.grad]
              devices: [cuda]
            - kind: bounded
              tensors: [x.grad, value.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
          with_prefix:
            reference: torch's silu or gelu, an eager product and torch.cat
            claims:
            - kind: bitwise
              tensors: [out, prefix.grad]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad, prefix.grad]
              devices: [cuda]
            - kind: repeatable
              tensors: [out, x.grad, prefix.grad]
              devices: [cuda]
            - kind: bounded
              tensors: [x.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
        records: [kernels/gated-activation/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/gated-activation/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  group-norm:
    path: kernels/group-norm
    repo_id: samebits/group-norm
    versions:
      1:
        source_hash: e21d16a229c39ecd44b9e259679afdfc73390078c0946ee82d7731089ae2acbf
        backends: [cpu, cuda]
        functions:
          group_norm:
            reference: torch's group_norm and silu
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cuda]
            - kind: repeatable
              tensors: [out]
              devices: [cuda]
          add_bias:
            reference: eager sums and torch's interpolate
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cuda]
            - kind: repeatable
              tensors: [out]
              devices: [cuda]
        records: [kernels/group-norm/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/group-norm/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  linear:
    path: kernels/linear
    repo_id: samebits/linear
    versions:
      1:
        source_hash: 4297b75c4966d96cce2f87bad20c6b561bc46c2855581444b0ec2b29bf7e397c
        backends: [cpu, cuda]
        functions:
          linear:
            reference: F.linear, and eager PyTorch's steps after it
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out]
              devices: [cpu, cuda]
          under_grad:
            reference: F.linear, and eager PyTorch's steps after it
            claims:
            - kind: bitwise
              tensors: [out, input.grad, weight.grad, bias.grad, down.grad, up.grad, gate.grad, table.grad,
                residual.grad]
              devices: [cpu, cuda]
        records: [kernels/linear/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/linear/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  norm-modulate:
    path: kernels/norm-modulate
    repo_id: samebits/norm-modulate
    versions:
      1:
        source_hash: 7e29a75e78a6e7b97f2aad2e256f40c13ef0443cae1f724e7b4ef91a378b9389
        backends: [cpu, cuda]
        functions:
          norm_modulate:
            reference: torch's layer_norm or rms_norm, or diffusers' RMSNorm, and eager's * and +
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu]
            - kind: batch-invariant
              tensors: [out]
              devices: [cuda]
              unless: [diffusers' RMSNorm at a size where torch's sum depends on the number of rows]
            - kind: batch-invariant
              tensors: [x.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, x.grad, shift.grad, scale.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, shift.grad, scale.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
          with_tables:
            reference: torch's layer_norm or rms_norm, or diffusers' RMSNorm, and eager's * and +
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu]
            - kind: batch-invariant
              tensors: [out]
              devices: [cuda]
              unless: [diffusers' RMSNorm at a size where torch's sum depends on the number of rows]
            - kind: batch-invariant
              tensors: [x.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, x.grad, shift.grad, scale.grad, shift_table.grad, scale_table.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, shift.grad, scale.grad, shift_table.grad, scale_table.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
              unless: [a half type with round_once]
            - kind: bounded
              tensors: [x.grad, shift.grad, scale.grad, shift_table.grad, scale_table.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows'
              unless: [a rounding to the dtype at each step]
          with_weight_and_bias:
            reference: torch's layer_norm or rms_norm, or diffusers' RMSNorm, and eager's * and +
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu]
            - kind: batch-invariant
              tensors: [out]
              devices: [cuda]
              unless: [diffusers' RMSNorm at a size where torch's sum depends on the number of rows]
            - kind: batch-invariant
              tensors: [x.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, x.grad, weight.grad, bias.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, weight.grad, bias.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
              unless: [a half type with round_once]
            - kind: bounded
              tensors: [x.grad, weight.grad, bias.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows'
              unless: [a rounding to the dtype at each step]
          with_weight:
            reference: torch's layer_norm or rms_norm, or diffusers' RMSNorm, and eager's * and +
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu]
            - kind: batch-invariant
              tensors: [out]
              devices: [cuda]
              unless: [diffusers' RMSNorm at a size where torch's sum depends on the number of rows]
            - kind: batch-invariant
              tensors: [x.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, x.grad, shift.grad, scale.grad, weight.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, shift.grad, scale.grad, weight.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
          with_residual:
            reference: torch's layer_norm or rms_norm, or diffusers' RMSNorm, and eager's * and +
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu]
            - kind: batch-invariant
              tensors: [out]
              devices: [cuda]
              unless: [diffusers' RMSNorm at a size where torch's sum depends on the number of rows]
            - kind: batch-invariant
              tensors: [x.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, x.grad, shift.grad, scale.grad, shift_table.grad, scale_table.grad]
              devices: [cpu, cuda]
            - kind: bitwise
              tensors: [residual]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, shift.grad, scale.grad, shift_table.grad, scale_table.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
              unless: [a half type with round_once]
            - kind: bounded
              tensors: [x.grad, shift.grad, scale.grad, shift_table.grad, scale_table.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows'
              unless: [a rounding to the dtype at each step]
        records: [kernels/norm-modulate/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/norm-modulate/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  norm-rotary:
    path: kernels/norm-rotary
    repo_id: samebits/norm-rotary
    versions:
      1:
        source_hash: 99d4b24d31f18ba235cc27244c97fc69226819373a0e24580277980e67f8ee50
        backends: [cpu, cuda]
        functions:
          norm_rotary:
            reference: torch's or diffusers' RMSNorm, diffusers' rotary embeddings and torch.cat
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad]
              devices: [cpu]
              unless: ['a complex product, whose last bits on the CPU depend on where a thread''s stretch
                  ends']
            - kind: batch-invariant
              tensors: [out, x.grad]
              devices: [cuda]
            - kind: repeatable
              tensors: [out, x.grad, weight.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, weight.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
          with_tables_per_head:
            reference: torch's or diffusers' RMSNorm, diffusers' rotary embeddings and torch.cat
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad]
              devices: [cpu]
              unless: ['a complex product, whose last bits on the CPU depend on where a thread''s stretch
                  ends']
            - kind: batch-invariant
              tensors: [out, x.grad]
              devices: [cuda]
            - kind: repeatable
              tensors: [out, x.grad, weight.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, weight.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
          with_then:
            reference: torch's or diffusers' RMSNorm, diffusers' rotary embeddings and torch.cat
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad, then_x.grad]
              devices: [cpu]
              unless: ['a complex product, whose last bits on the CPU depend on where a thread''s stretch
                  ends']
            - kind: batch-invariant
              tensors: [out, x.grad, then_x.grad]
              devices: [cuda]
            - kind: repeatable
              tensors: [out, x.grad, weight.grad, then_x.grad, then_weight.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [x.grad, weight.grad, then_x.grad, then_weight.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for a row''s
                gradient and 64 + B * S / 4 for a sum over rows; an RMS error at most 1.01 times eager''s'
        records: [kernels/norm-rotary/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/norm-rotary/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  qk-norm-rotary:
    path: kernels/qk-norm-rotary
    repo_id: samebits/qk-norm-rotary
    versions:
      1:
        source_hash: bec2e6456dc27b7a31df7a64873679387559786c4f023abff99744e0c8db494b
        backends: [cpu, cuda]
        functions:
          qk_norm_rotary:
            reference: torch's rms_norm, then _apply_rotary_emb of diffusers' MiniMax-H3
            claims:
            - kind: bitwise
              tensors: [q_out, k_out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [q_out, k_out, q.grad, k.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [q_out, k_out, q.grad, k.grad, q_weight.grad, k_weight.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [q.grad, k.grad, q_weight.grad, k_weight.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: n * 2^-24 * sum(|term|), then one rounding, with n = 64 for q and
                k and heads + B * S / 128 + 64 for the weights; an RMS error no larger than eager''s'
        records: [kernels/qk-norm-rotary/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/qk-norm-rotary/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  rotary:
    path: kernels/rotary
    repo_id: samebits/rotary
    versions:
      1:
        source_hash: 9eb87f1b9622ccabd5aa122c094969affe7b4d1d0ded72dbfdf26e9265de0726
        backends: [cpu, cuda]
        functions:
          rotate_qk:
            reference: (x1 * cos - x2 * sin, x1 * sin + x2 * cos) in eager PyTorch
            claims:
            - kind: bitwise
              tensors: [q_out, k_out]
              devices: [cpu, cuda]
            - kind: bitwise
              tensors: [q.grad, k.grad]
              devices: [cpu, cuda]
              unless: [rounding="once"]
            - kind: batch-invariant
              tensors: [q_out, k_out, q.grad, k.grad, cos.grad, sin.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [q_out, k_out, q.grad, k.grad, cos.grad, sin.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [q_out, k_out, q.grad, k.grad, cos.grad, sin.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [cos.grad, sin.grad]
              devices: [cpu, cuda]
              bound: the fp64 sum of the terms, rounded to float32 and then to the tables' dtype
          apply_rotary_transformers:
            reference: transformers' apply_rotary_pos_emb
            claims:
            - kind: bitwise
              tensors: [q_out, k_out]
              devices: [cpu, cuda]
            - kind: bitwise
              tensors: [q.grad, k.grad]
              devices: [cpu, cuda]
              unless: [rounding="once"]
            - kind: batch-invariant
              tensors: [q_out, k_out, q.grad, k.grad, cos.grad, sin.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [q_out, k_out, q.grad, k.grad, cos.grad, sin.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [q_out, k_out, q.grad, k.grad, cos.grad, sin.grad]
              devices: [cpu, cuda]
            - kind: bounded
              tensors: [cos.grad, sin.grad]
              devices: [cpu, cuda]
              bound: the fp64 sum of the terms, rounded to float32 and then to the tables' dtype
          apply_rotary:
            reference: (x1 * cos - x2 * sin, x1 * sin + x2 * cos) in eager PyTorch
            claims:
            - kind: bitwise
              tensors: [out1, out2]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out1, out2]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out1, out2]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [out1, out2]
              devices: [cpu, cuda]
        records: [kernels/rotary/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/rotary/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  swiglu:
    path: kernels/swiglu
    repo_id: samebits/swiglu
    versions:
      1:
        source_hash: def342acd005c2f4e34f54bfff62969533bb08bb23016eea9cf84d3fb853db0b
        backends: [cpu, cuda]
        functions:
          swiglu:
            reference: diffusers' SwiGLU.forward, after its projection
            claims:
            - kind: bitwise
              tensors: [out, x.grad]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad]
              devices: [cuda]
            - kind: repeatable
              tensors: [out, x.grad]
              devices: [cuda]
        records: [kernels/swiglu/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/swiglu/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  temporal-attention:
    path: kernels/temporal-attention
    repo_id: samebits/temporal-attention
    versions:
      1:
        source_hash: b9e9c92602e9d1c6af5d036e805ca9c09323bbbb652a11f809eaba5bcbb20b77
        backends: [cpu, cuda]
        functions:
          attention:
            reference: torch's scaled_dot_product_attention, with any bias as its mask
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
              unless: [a policy]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.004'
              unless: [framewise calls as its oracle, no policy]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64 framewise calls: a relative error of at most 0.004'
              unless: [the formula as its oracle]
            - kind: bounded
              tensors: [q.grad, k.grad, v.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.004, and at most 1.5 times torch''s'
            - kind: repeatable
              tensors: [out, q.grad, k.grad, v.grad]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, q.grad, k.grad, v.grad]
              devices: [cpu, cuda]
              unless: [no policy and under 32768 rows]
          int8_attention:
            reference: torch's scaled_dot_product_attention, with any bias as its mask
            claims:
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.0156, or the overlay''s where it recorded
                the case'
              unless: [framewise calls as its oracle]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64 framewise calls: a relative error of at most 0.0156, or the overlay''s
                where it recorded the case'
              unless: [the formula as its oracle]
            - kind: repeatable
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu, cuda]
          sol_attention:
            reference: torch's scaled_dot_product_attention, with any bias as its mask
            claims:
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.004, given its own mask'
              unless: [framewise calls as its oracle]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64 framewise calls: a relative error of at most 0.004, given its own mask'
              unless: [the formula as its oracle]
            - kind: bounded
              tensors: [mask]
              devices: [cpu, cuda]
              bound: fp64's, but for scores within 1e-4 deviations of the threshold
            - kind: repeatable
              tensors: [out, mask]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, mask]
              devices: [cpu, cuda]
        records: [kernels/temporal-attention/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/temporal-attention/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
      2:
        source_hash: d4888fc34d92bc5e68f9b243bae41d9034de2700dfca8b2ed0f8c5d8898a4ae0
        backends: [cpu, cuda]
        functions:
          attention:
            reference: torch's scaled_dot_product_attention, with any bias as its mask
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
              unless: [a policy or a mask]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.004'
              unless: [framewise calls as its oracle, no policy]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64 framewise calls: a relative error of at most 0.004'
              unless: [the formula as its oracle]
            - kind: bounded
              tensors: [q.grad, k.grad, v.grad]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.004, and at most 1.5 times torch''s'
            - kind: repeatable
              tensors: [out, q.grad, k.grad, v.grad]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, q.grad, k.grad, v.grad]
              devices: [cpu, cuda]
              unless: [no policy and under 32768 rows]
          int8_attention:
            reference: torch's scaled_dot_product_attention, with any bias as its mask
            claims:
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.0156, or the overlay''s where it recorded
                the case; 0.03 with outlier rows'
              unless: [framewise calls as its oracle]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64 framewise calls: a relative error of at most 0.0156, or the overlay''s
                where it recorded the case; 0.03 with outlier rows'
              unless: [the formula as its oracle]
            - kind: repeatable
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu, cuda]
          fast_int8_attention:
            reference: torch's scaled_dot_product_attention, with any bias as its mask
            claims:
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.038; 0.06 with outlier rows'
              unless: [framewise calls as its oracle]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64 framewise calls: a relative error of at most 0.038; 0.06 with outlier
                rows'
              unless: [the formula as its oracle]
            - kind: repeatable
              tensors: [out]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out]
              devices: [cpu, cuda]
          sol_attention:
            reference: torch's scaled_dot_product_attention, with any bias as its mask
            claims:
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: a relative error of at most 0.004, given its own mask'
              unless: [framewise calls as its oracle]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64 framewise calls: a relative error of at most 0.004, given its own mask'
              unless: [the formula as its oracle]
            - kind: bounded
              tensors: [mask]
              devices: [cpu, cuda]
              bound: fp64's, but for scores within 1e-4 deviations of the threshold
            - kind: repeatable
              tensors: [out, mask]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, mask]
              devices: [cpu, cuda]
              unless: [exact rows]
        records: [kernels/temporal-attention/evidence/records/v2-cpu-x86_64-avx512-torch2.13.json, kernels/temporal-attention/evidence/records/v2-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  tensor-digest:
    path: kernels/tensor-digest
    repo_id: samebits/tensor-digest
    versions:
      1:
        source_hash: a166d4c2b29b932e3925002d89ac357a8905882cd2dd1cb2a89631236cc17219
        backends: [cpu, cuda]
        functions:
          digest:
            reference: the card's formula in torch's integer ops
            claims:
            - kind: bitwise
              tensors: [digests]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [digests]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [digests]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [digests]
              devices: [cpu, cuda]
        records: [kernels/tensor-digest/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/tensor-digest/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  timestep-sinusoid:
    path: kernels/timestep-sinusoid
    repo_id: samebits/timestep-sinusoid
    versions:
      1:
        source_hash: e24ff6cf1ed07a441b0852bd3f4291ce36aba95037a83bf519106237561650d6
        backends: [cpu, cuda]
        functions:
          timestep_sinusoid:
            reference: diffusers' get_timestep_embedding
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, timesteps.grad]
              devices: [cuda]
            - kind: batch-invariant
              tensors: [out, timesteps.grad]
              devices: [cuda]
            - kind: bounded
              tensors: [timesteps.grad]
              devices: [cpu, cuda]
              bound: 'against fp64 at the forward''s float32 frequencies and angles: (ceil(half / 32)
                + 13) * 2^-24 * sum(|term|) short of overflow and underflow, then one rounding'
        records: [kernels/timestep-sinusoid/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/timestep-sinusoid/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  transformers-layers:
    path: kernels/transformers-layers
    repo_id: samebits/transformers-layers
    versions:
      1:
        source_hash: d6df505ee837c947198e9c14fa9ebe8a61ab4e58fe460b3857a3ac3f276e302d
        backends: [cpu, cuda]
        functions:
          RMSNorm:
            reference: transformers' LlamaRMSNorm, and Olmo2RMSNorm, which it leaves alone
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
          GatedMLP:
            reference: transformers' LlamaMLP
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
          apply_rotary_transformers:
            reference: transformers' apply_rotary_pos_emb of Llama
            claims:
            - kind: bitwise
              tensors: [q_out, k_out, q.grad, k.grad]
              devices: [cpu, cuda]
        records: [kernels/transformers-layers/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/transformers-layers/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  transpose:
    path: kernels/transpose
    repo_id: samebits/transpose
    versions:
      1:
        source_hash: f1eda32a163121e85153a104bdb792a82473f6949509d8e2c6f8e77fae82a8a5
        backends: [cpu, cuda]
        functions:
          transpose:
            reference: x.mT.contiguous()
            claims:
            - kind: bitwise
              tensors: [out, x.grad]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, x.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, x.grad]
              devices: [cpu, cuda]
        records: [kernels/transpose/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/transpose/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  weight-codec:
    path: kernels/weight-codec
    repo_id: samebits/weight-codec
    versions:
      1:
        source_hash: 1faedac2230eb2246dfb77cdf71abee82e6e5dbb3aeec2bf60c679a614ec9d40
        backends: [cpu, cuda]
        functions:
          decode:
            reference: a copy of the tensor that was encoded
            claims:
            - kind: bitwise
              tensors: [decoded, decoded on the host]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [decoded, decoded on the host]
              devices: [cpu, cuda]
        records: [kernels/weight-codec/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, kernels/weight-codec/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  autoencoder-hunyuan-video15:
    path: models/autoencoder-hunyuan-video15
    repo_id: samebits/autoencoder-hunyuan-video15
    versions:
      1:
        source_hash: d875ae43e43ce078e1a6fd8b00276e34ff5687d6c6ee64244c0f1efadd6c3fff
        backends: [cpu, cuda]
        model:
          title: AutoencoderKLHunyuanVideo15
          role: decoder
          classes: ['diffusers.models.autoencoders.autoencoder_kl_hunyuanvideo15:HunyuanVideo15Decoder3D',
            'diffusers.models.autoencoders.autoencoder_kl_hunyuanvideo15:HunyuanVideo15Encoder3D']
          options: {}
        functions:
          layers:
            reference: diffusers' AutoencoderKLHunyuanVideo15
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/autoencoder-hunyuan-video15/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json,
          models/autoencoder-hunyuan-video15/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  autoencoder-kl:
    path: models/autoencoder-kl
    repo_id: samebits/autoencoder-kl
    versions:
      1:
        source_hash: ab564c1366a9a06dbe16397ff36f70b7b696b580263c585c687983eeb0a830c2
        backends: [cpu, cuda]
        model:
          title: AutoencoderKL
          role: decoder
          classes: ['diffusers.models.autoencoders.vae:Decoder', 'diffusers.models.autoencoders.vae:Encoder']
          options: {}
        functions:
          layers:
            reference: diffusers' AutoencoderKL and AutoencoderKLFlux2
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/autoencoder-kl/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/autoencoder-kl/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  autoencoder-ltx2:
    path: models/autoencoder-ltx2
    repo_id: samebits/autoencoder-ltx2
    versions:
      1:
        source_hash: ac10da4b4d379dc4de9f8396fce2ac0b7c75b822b4086e21c7383394aa4b4b9f
        backends: [cpu, cuda]
        model:
          title: AutoencoderKLLTX2Video
          role: decoder
          classes: ['diffusers.models.autoencoders.autoencoder_kl_ltx2:LTX2VideoDecoder3d', 'diffusers.models.autoencoders.autoencoder_kl_ltx2:LTX2VideoEncoder3d']
          options: {}
        functions:
          layers:
            reference: diffusers' AutoencoderKLLTX2Video
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/autoencoder-ltx2/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/autoencoder-ltx2/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  autoencoder-minimax-h3:
    path: models/autoencoder-minimax-h3
    repo_id: samebits/autoencoder-minimax-h3
    versions:
      1:
        source_hash: 9afc6207a84dced21bb41c0b408b1c33e897319e6b575129d315843d5f736bc6
        backends: [cpu, cuda]
        model:
          title: AutoencoderKLMiniMaxH3
          role: decoder
          classes: ['diffusers.models.autoencoders.autoencoder_kl_minimax_h3:MiniMaxH3VideoTransformerBlock',
            'diffusers.models.autoencoders.autoencoder_kl_minimax_h3:MiniMaxH3VideoAttention', 'diffusers.models.autoencoders.autoencoder_kl_minimax_h3:MiniMaxH3VideoEncoder3d']
          options: {}
        functions:
          layers:
            reference: diffusers' AutoencoderKLMiniMaxH3
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/autoencoder-minimax-h3/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json,
          models/autoencoder-minimax-h3/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  autoencoder-wan:
    path: models/autoencoder-wan
    repo_id: samebits/autoencoder-wan
    versions:
      1:
        source_hash: a4894ed5b744670f0150543f62c3feea263dd7c548586a9c8642f74e0071c123
        backends: [cpu, cuda]
        model:
          title: AutoencoderKLWan
          role: decoder
          classes: ['diffusers.models.autoencoders.autoencoder_kl_wan:WanDecoder3d', 'diffusers.models.autoencoders.autoencoder_kl_wan:WanEncoder3d',
            'diffusers.models.autoencoders.autoencoder_kl_qwenimage:QwenImageDecoder3d', 'diffusers.models.autoencoders.autoencoder_kl_qwenimage:QwenImageEncoder3d',
            'diffusers.models.autoencoders.autoencoder_kl_qwenimage21:QwenImage21Decoder3d', 'diffusers.models.autoencoders.autoencoder_kl_qwenimage21:QwenImage21Encoder3d']
          options: {}
        functions:
          layers:
            reference: diffusers' AutoencoderKLWan and AutoencoderKLQwenImage and AutoencoderKLQwenImage21
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/autoencoder-wan/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/autoencoder-wan/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  chroma:
    path: models/chroma
    repo_id: samebits/chroma
    versions:
      1:
        source_hash: bf09fef13c8fbfb81bdf44e74c92757c411704f573a028e2e4b93ec4042a0aa2
        backends: [cpu, cuda]
        model:
          title: Chroma
          classes: ['diffusers.models.transformers.transformer_chroma:ChromaTransformerBlock', 'diffusers.models.transformers.transformer_chroma:ChromaSingleTransformerBlock']
          options:
            attention: {}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_chroma:ChromaTransformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, timestep, attention_mask, joint_attention_kwargs,
                controlnet_block_samples, controlnet_single_block_samples]
              lists: []
              matrices: []
              shared: [img_ids, txt_ids]
              together: true
        functions:
          layers:
            reference: diffusers' ChromaTransformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/chroma/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/chroma/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  flux:
    path: models/flux
    repo_id: samebits/flux
    versions:
      1:
        source_hash: 08b3156972297d2018e99c1aa351fa533179083d7d9a197d3fce95ad404e112f
        backends: [cpu, cuda]
        model:
          title: Flux.1
          classes: ['diffusers.models.transformers.transformer_flux:FluxTransformerBlock', 'diffusers.models.transformers.transformer_flux:FluxSingleTransformerBlock',
            'diffusers.models.transformers.transformer_flux:FluxAttention']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_flux:FluxTransformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, pooled_projections, timestep, guidance,
                joint_attention_kwargs, controlnet_block_samples, controlnet_single_block_samples]
              lists: []
              matrices: [img_ids, txt_ids]
              shared: []
              together: true
            diffusers.models.controlnets.controlnet_flux:FluxControlNetModel:
              tensors: [hidden_states, controlnet_cond, controlnet_mode, encoder_hidden_states, pooled_projections,
                timestep, guidance, joint_attention_kwargs, return]
              lists: []
              matrices: [img_ids, txt_ids]
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' FluxTransformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/flux/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/flux/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  flux2:
    path: models/flux2
    repo_id: samebits/flux2
    versions:
      1:
        source_hash: 0ebb43fb7bd9a5e34f595d0757f2525a2d1a98f1b3a4f7a83008b9c990b84fa5
        backends: [cpu, cuda]
        model:
          title: Flux.2
          classes: ['diffusers.models.transformers.transformer_flux2:Flux2TransformerBlock', 'diffusers.models.transformers.transformer_flux2:Flux2SingleTransformerBlock',
            'diffusers.models.transformers.transformer_flux2:Flux2Attention', 'diffusers.models.transformers.transformer_flux2:Flux2ParallelSelfAttention']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_flux2:Flux2Transformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, timestep, guidance, joint_attention_kwargs]
              lists: []
              matrices: [img_ids, txt_ids]
              shared: []
              together: true
        functions:
          layers:
            reference: diffusers' Flux2Transformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/flux2/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/flux2/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  flux3:
    path: models/flux3
    repo_id: samebits/flux3
    versions:
      1:
        source_hash: 27e7ca9817dc4688903b72c48dd4d97ba943d16da72411dca70c2f4ea8869b74
        backends: [cpu, cuda]
        model:
          title: Flux 3
          classes: ['diffusers.models.transformers.transformer_flux3:Flux3ModeTransformerBlock', 'diffusers.models.transformers.transformer_flux3:Flux3SingleTransformerBlock',
            'diffusers.models.transformers.transformer_flux3:Flux3Attention']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_flux3:Flux3Transformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, timestep, image_cond_hidden_states, target_timestep,
                attention_kwargs]
              lists: []
              matrices: []
              shared: [img_ids, txt_ids, image_cond_ids]
              together: true
        functions:
          layers:
            reference: diffusers' Flux3Transformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/flux3/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/flux3/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  hunyuan-video15:
    path: models/hunyuan-video15
    repo_id: samebits/hunyuan-video15
    versions:
      1:
        source_hash: 9798c3c847db9603d47a7c914efdcb8883d6a087d54788d7981e36599f135a1f
        backends: [cpu, cuda]
        model:
          title: HunyuanVideo 1.5
          classes: ['diffusers.models.transformers.transformer_hunyuan_video15:HunyuanVideo15TransformerBlock']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_hunyuan_video15:HunyuanVideo15Transformer3DModel:
              tensors: [hidden_states, encoder_hidden_states, encoder_attention_mask, encoder_hidden_states_2,
                encoder_attention_mask_2, image_embeds, timestep, timestep_r]
              lists: []
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' HunyuanVideo15Transformer3DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/hunyuan-video15/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/hunyuan-video15/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  krea2:
    path: models/krea2
    repo_id: samebits/krea2
    versions:
      1:
        source_hash: ca4f03d5bfb256f9567cf0827a012c4ded53d459d76f5683fbadedc331c35f62
        backends: [cpu, cuda]
        model:
          title: Krea 2
          classes: ['diffusers.models.transformers.transformer_krea2:Krea2TransformerBlock', 'diffusers.models.transformers.transformer_krea2:Krea2Attention']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_krea2:Krea2Transformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, timestep, encoder_attention_mask, attention_kwargs]
              lists: []
              matrices: []
              shared: [position_ids]
              together: true
        functions:
          layers:
            reference: diffusers' Krea2Transformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/krea2/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/krea2/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  ltx2:
    path: models/ltx2
    repo_id: samebits/ltx2
    versions:
      1:
        source_hash: 582c8b87cb70ac5f32749108c9c10633801323b89a2e3ecc5d88c3e4f8c58db3
        backends: [cpu, cuda]
        model:
          title: LTX-2
          classes: ['diffusers.models.transformers.transformer_ltx2:LTX2VideoTransformerBlock']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_ltx2:LTX2VideoTransformer3DModel:
              tensors: [hidden_states, encoder_hidden_states, audio_hidden_states, audio_encoder_hidden_states,
                timestep, audio_timestep, sigma, audio_sigma, encoder_attention_mask, audio_encoder_attention_mask,
                video_coords, audio_coords, perturbation_mask, video_self_attention_mask, video_keyframes_mask]
              lists: []
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' LTX2VideoTransformer3DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/ltx2/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/ltx2/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  qwen-image:
    path: models/qwen-image
    repo_id: samebits/qwen-image
    versions:
      1:
        source_hash: ae3ef86ca6ebcb7c75aea8f985ab8d44b88e4cd0cd010ec801ca50f121cc5ad3
        backends: [cpu, cuda]
        model:
          title: Qwen-Image
          classes: ['diffusers.models.transformers.transformer_qwenimage:QwenImageTransformerBlock']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_qwenimage:QwenImageTransformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, encoder_hidden_states_mask, timestep, guidance,
                attention_kwargs, controlnet_block_samples, additional_t_cond]
              lists: [img_shapes]
              matrices: []
              shared: []
              together: true
            diffusers.models.controlnets.controlnet_qwenimage:QwenImageControlNetModel:
              tensors: [hidden_states, controlnet_cond, encoder_hidden_states, encoder_hidden_states_mask,
                timestep, joint_attention_kwargs, return]
              lists: [img_shapes]
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' QwenImageTransformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/qwen-image/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/qwen-image/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  qwen-image21:
    path: models/qwen-image21
    repo_id: samebits/qwen-image21
    versions:
      1:
        source_hash: 7a4d3118159657020c39b977eba12e7762d7b22d5bb60a1a90a4771ae3a5e2d1
        backends: [cpu, cuda]
        model:
          title: Qwen-Image 2.1
          classes: ['diffusers.models.transformers.transformer_qwenimage21:QwenImage21TransformerBlock',
            'diffusers.models.transformers.transformer_qwenimage21:QwenImage21Attention']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_qwenimage21:QwenImage21Transformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, timestep, img_mask, encoder_hidden_states_mask,
                attention_kwargs]
              lists: [img_shapes]
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' QwenImage21Transformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/qwen-image21/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/qwen-image21/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  qwen-text:
    path: models/qwen-text
    repo_id: samebits/qwen-text
    versions:
      1:
        source_hash: c9afe6c7cbeba5058499e631f40e30ee710a4c8c2ba81947cfd760c823ae4ef2
        backends: [cpu, cuda]
        model:
          title: Qwen3, Qwen2.5-VL
          role: text encoder
          classes: ['transformers.models.qwen3.modeling_qwen3:Qwen3RMSNorm', 'transformers.models.qwen2_5_vl.modeling_qwen2_5_vl:Qwen2_5_VLRMSNorm']
          options: {}
        functions:
          layers:
            reference: transformers' Qwen3Model and Qwen2_5_VLTextModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/qwen-text/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/qwen-text/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  sd3:
    path: models/sd3
    repo_id: samebits/sd3
    versions:
      1:
        source_hash: b0ec8866906982a7843fc2a7f335a6389a6322ff21e92591f7b9ef0be1d26155
        backends: [cpu, cuda]
        model:
          title: SD3
          classes: ['diffusers.models.attention:JointTransformerBlock', 'diffusers.models.transformers.transformer_sd3:SD3SingleTransformerBlock']
          options:
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_sd3:SD3Transformer2DModel:
              tensors: [hidden_states, encoder_hidden_states, pooled_projections, timestep, block_controlnet_hidden_states,
                joint_attention_kwargs]
              lists: []
              matrices: []
              shared: []
              together: true
            diffusers.models.controlnets.controlnet_sd3:SD3ControlNetModel:
              tensors: [hidden_states, controlnet_cond, encoder_hidden_states, pooled_projections, timestep,
                joint_attention_kwargs, return]
              lists: []
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' SD3Transformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/sd3/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/sd3/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  stable-diffusion:
    path: models/stable-diffusion
    repo_id: samebits/stable-diffusion
    versions:
      1:
        source_hash: fb126d4e26070ebd749f5205d9f500db0a9d5aea034a05a2fe76579b5fd9e10a
        backends: [cpu, cuda]
        model:
          title: SD1.5, SDXL
          classes: ['diffusers.models.unets.unet_2d_condition:UNet2DConditionModel', 'diffusers.models.controlnets.controlnet:ControlNetModel',
            'diffusers.models.controlnets.controlnet_union:ControlNetUnionModel']
          options:
            repeatable: {}
          batches:
            diffusers.models.unets.unet_2d_condition:UNet2DConditionModel:
              tensors: [sample, timestep, encoder_hidden_states, class_labels, timestep_cond, attention_mask,
                cross_attention_kwargs, added_cond_kwargs, down_block_additional_residuals, mid_block_additional_residual,
                down_intrablock_additional_residuals, encoder_attention_mask]
              lists: []
              matrices: []
              shared: []
              together: false
            diffusers.models.controlnets.controlnet:ControlNetModel:
              tensors: [sample, timestep, encoder_hidden_states, controlnet_cond, class_labels, timestep_cond,
                attention_mask, cross_attention_kwargs, added_cond_kwargs, return]
              lists: []
              matrices: []
              shared: []
              together: false
            diffusers.models.controlnets.controlnet_union:ControlNetUnionModel:
              tensors: [sample, timestep, encoder_hidden_states, controlnet_cond, class_labels, timestep_cond,
                attention_mask, cross_attention_kwargs, added_cond_kwargs, control_type, return]
              lists: []
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' UNet2DConditionModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/stable-diffusion/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/stable-diffusion/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  wan:
    path: models/wan
    repo_id: samebits/wan
    versions:
      1:
        source_hash: 543df7804c45f6fc7141f89a954b94ee0dd0928f4f3aea0600a6339ec4bc4072
        backends: [cpu, cuda]
        model:
          title: Wan
          classes: ['diffusers.models.transformers.transformer_wan:WanTransformerBlock', 'diffusers.models.transformers.transformer_wan:WanAttention']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_wan:WanTransformer3DModel:
              tensors: [hidden_states, encoder_hidden_states, encoder_hidden_states_image, timestep]
              lists: []
              matrices: []
              shared: []
              together: true
        functions:
          layers:
            reference: diffusers' WanTransformer3DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/wan/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/wan/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  wan-animate:
    path: models/wan-animate
    repo_id: samebits/wan-animate
    versions:
      1:
        source_hash: 9f7637f6b4ffde86173c1ddce31c28b85021e2169c55effbe778e3992460793c
        backends: [cpu, cuda]
        model:
          title: Wan Animate
          classes: ['diffusers.models.transformers.transformer_wan_animate:WanAnimateFaceBlockCrossAttention']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_wan_animate:WanAnimateTransformer3DModel:
              tensors: [hidden_states, encoder_hidden_states, encoder_hidden_states_image, timestep, pose_hidden_states,
                face_pixel_values]
              lists: []
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' WanAnimateTransformer3DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/wan-animate/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/wan-animate/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  wan-vace:
    path: models/wan-vace
    repo_id: samebits/wan-vace
    versions:
      1:
        source_hash: fe51a64c46bf5d72e3fcdc6a1bfabe1e3fa17a6b162d8be95d49ae48c53bd726
        backends: [cpu, cuda]
        model:
          title: Wan VACE
          classes: ['diffusers.models.transformers.transformer_wan_vace:WanVACETransformerBlock']
          options:
            attention: {}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_wan_vace:WanVACETransformer3DModel:
              tensors: [hidden_states, encoder_hidden_states, encoder_hidden_states_image, timestep, control_hidden_states]
              lists: []
              matrices: []
              shared: [control_hidden_states_scale]
              together: true
        functions:
          layers:
            reference: diffusers' WanVACETransformer3DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/wan-vace/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/wan-vace/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  z-image:
    path: models/z-image
    repo_id: samebits/z-image
    versions:
      1:
        source_hash: 043e807e6d3a49ceb05520b30decbdb519d5830ab8a50af1311200a1ffd67d73
        backends: [cpu, cuda]
        model:
          title: Z-Image
          classes: ['diffusers.models.transformers.transformer_z_image:ZImageTransformerBlock']
          options:
            attention: {temporal-attention: 2}
            repeatable: {}
          batches:
            diffusers.models.transformers.transformer_z_image:ZImageTransformer2DModel:
              tensors: [t]
              lists: [x, cap_feats, siglip_feats, image_noise_mask]
              matrices: []
              shared: []
              together: false
        functions:
          layers:
            reference: diffusers' ZImageTransformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/z-image/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/z-image/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  z-image-controlnet:
    path: models/z-image-controlnet
    repo_id: samebits/z-image-controlnet
    versions:
      1:
        source_hash: f3de7544ed085217628532886ae8ce3a10053e7c6e768aa7ee870abbe5809d00
        backends: [cpu, cuda]
        model:
          title: Z-Image ControlNet
          classes: ['diffusers.models.controlnets.controlnet_z_image:ZImageControlTransformerBlock']
          options:
            attention: {}
            repeatable: {}
        functions:
          layers:
            reference: diffusers' ZImageControlNetModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/z-image-controlnet/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json, models/z-image-controlnet/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  minimax-h3:
    path: .
    repo_id: samebits/minimax-h3
    versions:
      1:
        source_hash: 33fff21fa34533a1ab5ffb8bb3a8410f39c0a4ace8bc5f20db57b151b2d0c418
        backends: [cpu, cuda]
        functions:
          layers:
            reference: diffusers' MiniMaxH3Transformer3DModel
            claims:
            - kind: bitwise
              tensors: [video, audio]
              devices: [cpu, cuda]
          training:
            reference: diffusers' MiniMaxH3Transformer3DModel, trained by AdamW
            claims:
            - kind: bitwise
              tensors: [under no_grad, under checkpointing, under grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [gradients, weights]
              devices: [cpu, cuda]
        records: [evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
      2:
        source_hash: 4b48aeb2387437bc814c5575812468849237b36a83dab7855fb1c5c1547bce95
        backends: [cpu, cuda]
        model:
          title: MiniMax-H3
          classes: ['diffusers.models.transformers.transformer_minimax_h3:MiniMaxH3TransformerBlock',
            'diffusers.models.transformers.transformer_minimax_h3:MiniMaxH3Attention', 'diffusers.models.transformers.transformer_minimax_h3:MiniMaxH3AdaLayerNormOut']
          options:
            attention: {temporal-attention: 1}
            repeatable: {temporal-attention: 1, adaln-row-gather: 1}
        functions:
          layers:
            reference: diffusers' MiniMaxH3Transformer3DModel
            claims:
            - kind: bitwise
              tensors: [video, audio]
              devices: [cpu, cuda]
          training:
            reference: diffusers' MiniMaxH3Transformer3DModel, trained by AdamW
            claims:
            - kind: bitwise
              tensors: [under no_grad, under checkpointing, under grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [gradients, weights]
              devices: [cpu, cuda]
        records: [evidence/records/v2-cpu-x86_64-avx2-torch2.13.json, evidence/records/v2-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
      3:
        source_hash: d4eb9d7d7cb2eb0d598d5e1b9711006aa20eafc5fd7ac43d7803e1270d44bbff
        backends: [cpu, cuda]
        model:
          title: MiniMax-H3
          classes: ['diffusers.models.transformers.transformer_minimax_h3:MiniMaxH3TransformerBlock',
            'diffusers.models.transformers.transformer_minimax_h3:MiniMaxH3Attention', 'diffusers.models.transformers.transformer_minimax_h3:MiniMaxH3AdaLayerNormOut']
          options:
            attention: {temporal-attention: 2}
            temporal_bias: {temporal-attention: 2}
            repeatable: {adaln-row-gather: 1}
          batches:
            diffusers.models.transformers.transformer_minimax_h3:MiniMaxH3Transformer3DModel:
              tensors: [hidden_states, encoder_hidden_states, audio_hidden_states]
              lists: []
              matrices: []
              shared: [timestep, timestep_indices, token_tags, position_ids, video_indices, audio_indices,
                text_indices]
              together: true
            diffusers.models.transformers.transformer_minimax_h3_image:MiniMaxH3ImageTransformer2DModel:
              tensors: [hidden_states, encoder_hidden_states]
              lists: []
              matrices: []
              shared: [timestep, timestep_indices, token_tags, position_ids, image_indices, text_indices]
              together: false
        functions:
          layers:
            reference: diffusers' MiniMaxH3Transformer3DModel
            claims:
            - kind: bitwise
              tensors: [video, audio]
              devices: [cpu, cuda]
          training:
            reference: diffusers' MiniMaxH3Transformer3DModel, trained by AdamW
            claims:
            - kind: bitwise
              tensors: [under no_grad, under checkpointing, under grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [gradients, weights]
              devices: [cpu, cuda]
        records: [evidence/records/v3-cpu-x86_64-avx512-torch2.13.json, evidence/records/v3-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
