# Written by `samebits sync` from the packages, and pinned by `samebits publish`.
format: 2
ops:
  swiglu:
    path: kernels/swiglu
    repo_id: samebits/swiglu
    versions:
      1:
        source_hash: 412f47b5a92ce6ebfea4b374681021081f0f41b433ba00b101b86fa29cd2a3aa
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
        published:
          endpoint: http://127.0.0.1:8765
          repo_id: samebits/swiglu
          commit: 8a50e90c6eb61aa51c2b538d3ff306888a06b7c6
          source_hash: 412f47b5a92ce6ebfea4b374681021081f0f41b433ba00b101b86fa29cd2a3aa
          code_hash: c5bf617eba96809a49334c4e794515f71b22fb987f8793ae845bcab437c0405a
          spec: 8d98b9979a9154bf0e50abe287da12605414da4901872368dafbbf1fec4a84d3
          variants:
            torch-stable-abi210-cpu-x86_64-linux:
              digest: 1cd6bd2e91a5f12e5ebff64276e03d21fc032d14d88256f7edf46da63fd78c74
              metadata: 649cad647c46d765be3a761bf3112e3a9f361884aac469d3cb517517e189b2dc
              archs: []
  minimax-h3:
    path: .
    repo_id: samebits/minimax-h3
    versions:
      1:
        source_hash: 1d2806b6e5c3e1af28adb147f23d7037fbac7515a061a51286141f4f49914d1e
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
        source_hash: fcd1c4e2950abac4df0ac8abddaf57735f8325902367e40e0a717e2ae8a917e4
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
        records: [evidence/records/v2-cpu-x86_64-avx2-torch2.13.json]
