# Builds one op with the official builder, proves those very bytes on a GPU, and publishes them.
# docs/publishing.md says what the runner and the secrets must be.
name: Release

on:
  workflow_dispatch:
    inputs:
      op:
        description: The op to publish
        required: true
      org:
        description: The org to publish it under
        required: true
      endpoint:
        description: The hub
        default: https://huggingface.co

permissions:
  contents: read

concurrency: release

env:
  OP: ${{ inputs.op }}

jobs:
  build:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: cachix/install-nix-action@v31
      - uses: cachix/cachix-action@v16
        with:
          name: huggingface
          skipPush: true
      - run: nix build --print-build-logs ".#$OP"
      # One variant serves each CUDA major, and only what the next job can prove may be published.
      - name: Keep the CPU, CUDA 12.8 and CUDA 13.0 variants
        run: |
          mkdir -p "builds/$OP/build"
          for variant in result/*; do
            case $variant in
              *-cpu* | *-cu128-* | *-cu130-* | *-cuda-12.8-* | *-cuda-13.0-*)
                cp -rL --no-preserve=mode "$variant" "builds/$OP/build/" ;;
            esac
          done
      - uses: actions/upload-artifact@v4
        with:
          name: builds
          path: builds
          if-no-files-found: error
          include-hidden-files: true

  publish:
    needs: build
    runs-on: [self-hosted, linux, x64, gpu]
    environment: release
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v5
        with:
          name: builds
          path: builds
      # These releases of torch come with CUDA 12.8 and 13.0.
      - name: Prove each variant
        run: |
          for torch in 2.10.0 2.11.0; do
            venv=$RUNNER_TEMP/torch-$torch
            python -m venv "$venv"
            "$venv/bin/pip" install --quiet "torch==$torch" '.[hub]'
            "$venv/bin/samebits" verify "$OP" --from builds --device cuda --record
          done
          "$venv/bin/samebits" verify "$OP" --from builds --device cpu --record
          echo "$venv/bin" >> "$GITHUB_PATH"
      - name: Publish
        env:
          ORG: ${{ inputs.org }}
          ENDPOINT: ${{ inputs.endpoint }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          SAMEBITS_HUB_TOKEN: ${{ secrets.SAMEBITS_HUB_TOKEN }}
        run: samebits publish "$OP" --from builds --org "$ORG" --endpoint "$ENDPOINT"
      - uses: peter-evans/create-pull-request@v7
        with:
          add-paths: |
            registry.yaml
            kernels/*/evidence/records/*
          branch: pin/${{ inputs.op }}
          commit-message: Pin ${{ inputs.op }}
          title: Pin ${{ inputs.op }}
          body: The commit and digests that were published, and the records that prove them.
