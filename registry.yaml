# Written by `samebits sync` from each package's build.toml, spec and records.
format: 1
ops:
  adaln-row-gather:
    path: kernels/adaln-row-gather
    repo_id: samebits/adaln-row-gather
    versions:
      1:
        source_hash: 98441e162d9430d3a9fda9c3bd6d58a8812c598f955c3a6605682512a21d4189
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
        records: [kernels/adaln-row-gather/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json, kernels/adaln-row-gather/evidence/records/v1-nvidia-h200-torch2.11-cu13.json]
