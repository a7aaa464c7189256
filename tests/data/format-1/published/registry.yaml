# Written by `samebits sync` from the packages, and pinned by `samebits publish`.
format: 1
ops:
  my-op:
    path: kernels/my-op
    repo_id: my-org/my-op
    versions:
      1:
        source_hash: bbde3c236c633563db7f4ce7d4c2dac89e0961020186a9c036d4c98a30c80a07
        backends: [cpu, cuda]
        functions:
          mul_add:
            reference: a * b + c in eager PyTorch
            claims:
            - kind: bitwise
              tensors: [out, a.grad, b.grad, c.grad]
              devices: [cpu, cuda]
            - kind: batch-invariant
              tensors: [out, a.grad, b.grad, c.grad]
              devices: [cpu, cuda]
            - kind: repeatable
              tensors: [out, a.grad, b.grad, c.grad]
              devices: [cpu, cuda]
            - kind: portable
              tensors: [out, a.grad, b.grad, c.grad]
              devices: [cpu, cuda]
        records: [kernels/my-op/evidence/records/v1-cpu-x86_64-avx2-torch2.13.json]
        published:
          endpoint: http://127.0.0.1:8765
          repo_id: my-org/my-op
          commit: 44ca614f3efdc87e97dff1e09d968472536760c2
          source_hash: bbde3c236c633563db7f4ce7d4c2dac89e0961020186a9c036d4c98a30c80a07
          spec: c8bcebfc6bd3d962327cdd431e33700060e325a27e5a4059d9a6c841a8ad17f3
          variants:
            torch-stable-abi210-cpu-x86_64-linux:
              digest: 0c8ea1eb77c311311064e9f5fcf7a2156d322c8dcc7ae76d6b84c093d31028eb
              metadata: e6b3d197beafb3a85f85809c1c04636496cc0f1777e392adc09b12855e449939
              archs: []
