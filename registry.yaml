# Written by `samebits sync` from each package's build.toml, spec and records.
format: 1
ops:
  adaln-row-gather:
    path: kernels/adaln-row-gather
    repo_id: samebits/adaln-row-gather
    versions:
      1:
        source_hash: 50924481be0f8ce7e12d7586cec0493546ab52ad813d253bce6ae4caaacacdf6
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
  rotary:
    path: kernels/rotary
    repo_id: samebits/rotary
    versions:
      1:
        source_hash: 4934f52d776c6cb37b808b62fe538516c07ae61b7e518cf23fa19dc2caaa6aa0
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
  timestep-sinusoid:
    path: kernels/timestep-sinusoid
    repo_id: samebits/timestep-sinusoid
    versions:
      1:
        source_hash: 4c5fffbc69ecfef0e0aa5a741223cbd720ed31eca472821b6f96dffcc4fbe86a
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
