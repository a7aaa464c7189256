# Written by `samebits sync` from the packages, and pinned by `samebits publish`.
format: 3
ops:
  adaln-gate-residual:
    path: kernels/adaln-gate-residual
    repo_id: samebits/adaln-gate-residual
    versions:
      1:
        source_hash: ff0ea397ef18a29a4a17a84b699007ff999c7d7241543d8f10202d72cd6508fb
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
        source_hash: bebe4f764d6e17f73b00bb93d150a38f8d7fc8ecc9939a9c179f71d693c174dc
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
        source_hash: 065061868ab54c15fae87f4a6982274cee63a9b4ef32dd596aea2ece8238cf8d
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
        source_hash: d92a881072907e73257d4b56f915946cf3f290f74d9495d0500215f151fabaa9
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
              bound: 'against fp64: a relative error of at most 0.004, and at most 1.5 times torch''s'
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
  exact-inductor:
    path: kernels/exact-inductor
    repo_id: samebits/exact-inductor
    versions:
      1:
        source_hash: 6b37df602f37c8e094139310e50796d7ffc3bea0c2d378d74b6951f18149f106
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
        source_hash: 25101d0eacff6642803331a39410ec6734a0c79fad65a11252ddf6f01d35a169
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
        source_hash: 1044796e8fa43995fbdf7d749cf0790dfa5bf19c621a2ab61cae36f15e448a28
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
  norm-modulate:
    path: kernels/norm-modulate
    repo_id: samebits/norm-modulate
    versions:
      1:
        source_hash: ec9bb4ea68bcd910ad35bf23e0014ff9392b0e7bfdb53c99dc2dfedffd058995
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
        source_hash: f83223fd59e2dc5475f8a2014e34c977a4f9aee47d9424bab3c4ada17255783a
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
        source_hash: e0c48903d0bcf4767d29d43f93cf7595aed719ce78856e6c9d365f5526b2f9b0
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
        source_hash: 1b1fa10dc2d05e206a4e628596cdbfd170c95666de0b2786d9cb574044ff6696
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
        source_hash: 3cba3df852658189d3015ba0b629a6c824ef356a4f18298772749d07ea08c8da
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
        source_hash: 93160a07a24844359fff6ec0b1057022ae95dc51784c86bfbf0a30c3959e797d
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
        source_hash: e6f1c3b93a6ca21a716ce22d822c9699b256a82086b32c87325856687394d75b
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
        source_hash: 590983e695bc61355bfc0cc4ff39442bb977b63f91757e1e35b9cbb7e6ce78b9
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
        source_hash: 58d8d217094ac0af99f1643d340c94fbdcfdaf1debdc56673c908a1b4eec78c1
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
        records: [kernels/transformers-layers/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  transpose:
    path: kernels/transpose
    repo_id: samebits/transpose
    versions:
      1:
        source_hash: a85f2f87b98f6e1ec454b5ba477ea86cd015709bb1809eb5d248c6879de8b5cb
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
        source_hash: 052938d18463e03b1d5886fc4d09ccc62f93f6107570ec8cd269cfc3bc28e2cd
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
        records: [kernels/weight-codec/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  chroma:
    path: models/chroma
    repo_id: samebits/chroma
    versions:
      1:
        source_hash: b3f9bfa611ff5027afc11dbcc148423b320d185438045d928ff0d99ee52a02d6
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
        records: [models/chroma/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  flux:
    path: models/flux
    repo_id: samebits/flux
    versions:
      1:
        source_hash: 246745ec3da56e266a5e5a2c503a6ffa05c81a9f43bde50aefdb1dcfae755401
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
        source_hash: ddeff19a94c2672bd4b7e90c3d53638e1db8d38f46dde1091f3e69b959c21520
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
        source_hash: 44858a3ebb598fea6b484279cc3a1ee7d6f5df203ea4c5e8c5533fa579dc5475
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
        records: [models/flux3/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  hunyuan-video15:
    path: models/hunyuan-video15
    repo_id: samebits/hunyuan-video15
    versions:
      1:
        source_hash: 712f05e5a42c8f3e02ca9fcc77adbac8ffd1298170bdd8e0e867875e57613216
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
        source_hash: 3cdca929aba0b226b07aff03e776984f938b5bf7c20256ef53670e5de73f4083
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
        records: [models/krea2/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  ltx2:
    path: models/ltx2
    repo_id: samebits/ltx2
    versions:
      1:
        source_hash: d4db0b92ecbe38b668d331669dcae644e7a25f4e4c77127aaa39b9e689bdce96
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
        source_hash: d90fc8a78a0ba1a84730b852c0708cfa41ffbe53beda28b3cc079b733b96ced3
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
        source_hash: 0011972ca81e3b208ba6501373880621944784f81f2aa7dc4ec2e2e59c8b7b2c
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
        records: [models/qwen-image21/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  qwen-text:
    path: models/qwen-text
    repo_id: samebits/qwen-text
    versions:
      1:
        source_hash: e62c738e74c4bbd3e0c377397897570d63a46d8c13f35d9469ca7410e50d51e6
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
        records: [models/qwen-text/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  sd3:
    path: models/sd3
    repo_id: samebits/sd3
    versions:
      1:
        source_hash: 4d2a965858961c9d5202a2f0ddbf36ef8de695b692b577ef91a97e2699f6877f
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
        functions:
          layers:
            reference: diffusers' SD3Transformer2DModel
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu, cuda]
        records: [models/sd3/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  wan:
    path: models/wan
    repo_id: samebits/wan
    versions:
      1:
        source_hash: 3d429c411a26cf913447591ae86e747d56d0799986d85cf29564d255da0b7443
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
  wan-vace:
    path: models/wan-vace
    repo_id: samebits/wan-vace
    versions:
      1:
        source_hash: 05cc087a35ab6d0931ba1287154dff4c5005d71fbb7ec9a05282a7cef8dc77f3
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
        records: [models/wan-vace/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
  z-image:
    path: models/z-image
    repo_id: samebits/z-image
    versions:
      1:
        source_hash: 38c87230785821e3cb2ccebeb2db3ce9c52e9dd002bbdad835fa65ff3f475211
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
        source_hash: 29be4de535539b6c178980792f4cb7feabd4de2083a65ccd75563fc94cd6290a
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
        records: [models/z-image-controlnet/evidence/records/v1-cpu-x86_64-avx512-torch2.13.json]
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
        source_hash: 70c2f4a1a9ebb96b7013bab763c74413cc0fd011ce8ea801916450b35cf8c76e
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
