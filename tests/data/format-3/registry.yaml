# Written by `samebits sync` from the packages, and pinned by `samebits publish`.
format: 3
ops:
  wan:
    path: models/wan
    repo_id: samebits/wan
    versions:
      1:
        source_hash: fc55fdfbd8370a4bea8f9dee0905aca71a5be1ae592947410598b2e12bd8286c
        backends: [cpu, cuda]
        model:
          title: Wan
          role: denoiser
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
