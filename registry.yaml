# Written by `samebits sync` from the packages, and pinned by `samebits publish`.
format: 2
ops:
  adaln-gate-residual:
    path: kernels/adaln-gate-residual
    repo_id: samebits/adaln-gate-residual
    versions:
      1:
        source_hash: f0309458da9f5c3afd160ee9c3d101ce87e4d9ac7db1568c570a82b026210e24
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
        records: [kernels/adaln-gate-residual/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/adaln-gate-residual/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  adaln-norm-modulate:
    path: kernels/adaln-norm-modulate
    repo_id: samebits/adaln-norm-modulate
    versions:
      1:
        source_hash: 5b0993dc22b29ec17d563d8f12e203ec3e7dcce1f58459041c94259398a6f689
        backends: [cpu, cuda]
        functions:
          norm_modulate:
            reference: the norm and modulation of diffusers' MiniMaxH3TransformerBlock.forward
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu]
            - kind: bitwise
              tensors: [out]
              devices: [cuda]
              unless: [a width that 4 does not divide]
            - kind: bounded
              tensors: [out]
              devices: [cpu, cuda]
              bound: 'against fp64: eager''s four roundings, of the sum of the terms'' sizes'
              unless: [a width that 4 divides]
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
        records: [kernels/adaln-norm-modulate/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/adaln-norm-modulate/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  adaln-row-gather:
    path: kernels/adaln-row-gather
    repo_id: samebits/adaln-row-gather
    versions:
      1:
        source_hash: e9f51a94d68c2d609d7c37251752a8b85249b8206fee194eba8079546c7b547f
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
        records: [kernels/adaln-row-gather/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/adaln-row-gather/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  attention:
    path: kernels/attention
    repo_id: samebits/attention
    versions:
      1:
        source_hash: 5568fb710c917b166744a2ab516412bdf07d9efcc73904c0f42f48efdfc9f3e1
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
        records: [kernels/attention/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/attention/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  exact-inductor:
    path: kernels/exact-inductor
    repo_id: samebits/exact-inductor
    versions:
      1:
        source_hash: 6afcd3b45f082f2a5dbdbdbf30eaf1a45c40e01ae0c46ecbadba0c09620e35b8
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
        records: [kernels/exact-inductor/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/exact-inductor/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json,
          kernels/exact-inductor/evidence/records/v1-nvidia-h200-torch2.11-cu13.json]
  gate-residual:
    path: kernels/gate-residual
    repo_id: samebits/gate-residual
    versions:
      1:
        source_hash: 8b38eb1d8b921f535b55d9fff6c17a741ba09192bf21e1ad437a5a2bd4da016e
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
        records: [kernels/gate-residual/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/gate-residual/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  gated-activation:
    path: kernels/gated-activation
    repo_id: samebits/gated-activation
    versions:
      1:
        source_hash: 537b5efbd8ad9e7972939ca22784f74317cfb2e1dde4a77824fa770b0b9c48bc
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
        records: [kernels/gated-activation/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/gated-activation/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  norm-modulate:
    path: kernels/norm-modulate
    repo_id: samebits/norm-modulate
    versions:
      1:
        source_hash: eaf15cb24eaedf965985963f24da1a9805469e831d386016ebbd082cc3440d35
        backends: [cpu, cuda]
        functions:
          norm_modulate:
            reference: torch's layer_norm or rms_norm, or diffusers' RMSNorm, and eager's * and +
            claims:
            - kind: bitwise
              tensors: [out]
              devices: [cpu]
            - kind: bitwise
              tensors: [out]
              devices: [cuda]
              unless: ['diffusers'' RMSNorm of fewer than 16 rows, or outside 128 to 8160 columns']
            - kind: batch-invariant
              tensors: [out, x.grad]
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
              devices: [cpu]
            - kind: bitwise
              tensors: [out]
              devices: [cuda]
              unless: ['diffusers'' RMSNorm of fewer than 16 rows, or outside 128 to 8160 columns']
            - kind: batch-invariant
              tensors: [out, x.grad]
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
              devices: [cpu]
            - kind: bitwise
              tensors: [out]
              devices: [cuda]
              unless: ['diffusers'' RMSNorm of fewer than 16 rows, or outside 128 to 8160 columns']
            - kind: batch-invariant
              tensors: [out, x.grad]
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
              devices: [cpu]
            - kind: bitwise
              tensors: [out]
              devices: [cuda]
              unless: ['diffusers'' RMSNorm of fewer than 16 rows, or outside 128 to 8160 columns']
            - kind: batch-invariant
              tensors: [out, x.grad]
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
              devices: [cpu]
            - kind: bitwise
              tensors: [out]
              devices: [cuda]
              unless: ['diffusers'' RMSNorm of fewer than 16 rows, or outside 128 to 8160 columns']
            - kind: batch-invariant
              tensors: [out, x.grad]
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
        records: [kernels/norm-modulate/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/norm-modulate/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  norm-rotary:
    path: kernels/norm-rotary
    repo_id: samebits/norm-rotary
    versions:
      1:
        source_hash: e81f9785153c02c7932de15e64a07a1fc45620598fe46a5c50e36cb630fbfbb3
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
        records: [kernels/norm-rotary/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/norm-rotary/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  qk-norm-rotary:
    path: kernels/qk-norm-rotary
    repo_id: samebits/qk-norm-rotary
    versions:
      1:
        source_hash: b4835d95ae49fd1ff1b033a87ed37e4fcb861120402f09c169df47ef5e9da3a7
        backends: [cpu, cuda]
        functions:
          qk_norm_rotary:
            reference: torch's rms_norm, then _apply_rotary_emb of diffusers' MiniMax-H3
            claims:
            - kind: bitwise
              tensors: [q_out, k_out]
              devices: [cpu]
            - kind: bitwise
              tensors: [q_out, k_out]
              devices: [cuda]
              unless: [a head size that 4 does not divide]
            - kind: bounded
              tensors: [q_out, k_out]
              devices: [cpu, cuda]
              bound: 'against fp64: eager''s roundings, of the sum of the terms'' sizes'
              unless: [a head size that 4 divides]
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
        records: [kernels/qk-norm-rotary/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/qk-norm-rotary/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  rotary:
    path: kernels/rotary
    repo_id: samebits/rotary
    versions:
      1:
        source_hash: d355747b8263e09ef5453d474b875f6f3e7675c5aa39f571d5f3c03635b7dac0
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
        records: [kernels/rotary/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/rotary/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  swiglu:
    path: kernels/swiglu
    repo_id: samebits/swiglu
    versions:
      1:
        source_hash: b19e6183b0280ea8db2278fb09c1530e2b83d0c126441b6f10538a1828655fba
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
        records: [kernels/swiglu/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/swiglu/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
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
        source_hash: cd3c43e64fc79943c0fe37a62b607282dfe5fd261a90819aff350feb0615aec4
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
        records: [kernels/temporal-attention/evidence/records/v2-cpu-x86_64-avx2-torch2.13.json, kernels/temporal-attention/evidence/records/v2-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  tensor-digest:
    path: kernels/tensor-digest
    repo_id: samebits/tensor-digest
    versions:
      1:
        source_hash: 4548c84523e0d2a1eed77372f05f012a425151029bd9930070588da6c62768b0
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
        records: [kernels/tensor-digest/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/tensor-digest/evidence/records/v1-nvidia-h200-torch2.11-cu13.json]
  timestep-sinusoid:
    path: kernels/timestep-sinusoid
    repo_id: samebits/timestep-sinusoid
    versions:
      1:
        source_hash: c67a91c71a0dd7b7d98714203088897e601ec6b33891aadefebd549db59ff135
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
        records: [kernels/timestep-sinusoid/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/timestep-sinusoid/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  flux:
    path: models/flux
    repo_id: samebits/flux
    versions:
      1:
        source_hash: 82bcce1bdead3151195a9a6eb5e68b696f92aa42215f0d6309c92aa2fc0b8f49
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
        records: [models/flux/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, models/flux/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  flux2:
    path: models/flux2
    repo_id: samebits/flux2
    versions:
      1:
        source_hash: e0a307122f9a323340f5f78e4358aabb1ddde6dc5b39998812d3ce8f4462b736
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
        records: [models/flux2/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, models/flux2/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  hunyuan-video15:
    path: models/hunyuan-video15
    repo_id: samebits/hunyuan-video15
    versions:
      1:
        source_hash: 9275413c3883fb9a61b6403ccecb18f70e75cd53cb86c9cb7ce71f75e38f950f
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
        records: [models/hunyuan-video15/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, models/hunyuan-video15/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  ltx2:
    path: models/ltx2
    repo_id: samebits/ltx2
    versions:
      1:
        source_hash: 6c947d3eae5d552ffec8973d9496f2f9a6c1ff4bda35da344808f018efe51dca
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
        records: [models/ltx2/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, models/ltx2/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  qwen-image:
    path: models/qwen-image
    repo_id: samebits/qwen-image
    versions:
      1:
        source_hash: 747f0f3797da6f064d2cbecc5bab69ae7a77c15bed026584ace5adde91af4286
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
        records: [models/qwen-image/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, models/qwen-image/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  wan:
    path: models/wan
    repo_id: samebits/wan
    versions:
      1:
        source_hash: c83f9fded533a6b6fdaa4eee8acb889507fed8a675c5345fa40646e781f20785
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
        records: [models/wan/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, models/wan/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
  z-image:
    path: models/z-image
    repo_id: samebits/z-image
    versions:
      1:
        source_hash: dcbc8ca17d46143007e6b3e2e43dd40b028d36c5b06b0f36917444e88c156342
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
        records: [models/z-image/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, models/z-image/evidence/records/v1-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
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
        source_hash: 12526b16e03498c1bdff64f1df165eac68b249063dc1146c2c5946e4c79616db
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
        records: [evidence/records/v3-cpu-x86_64-avx2-torch2.13.json, evidence/records/v3-nvidia-h100-80gb-hbm3-torch2.11-cu13.json]
