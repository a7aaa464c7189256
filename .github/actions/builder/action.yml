name: Builder
description: Installs Nix with Hugging Face's cache of toolchains, and samebits with a torch for the CPU.

runs:
  using: composite
  steps:
    - uses: cachix/install-nix-action@v31
    - uses: cachix/cachix-action@v17
      with:
        name: huggingface
        skipPush: true
    - uses: astral-sh/setup-uv@v9.0.0
    - shell: bash
      run: |
        export VIRTUAL_ENV=$RUNNER_TEMP/venv
        uv venv --python 3.11 "$VIRTUAL_ENV"
        uv pip install --no-cache --torch-backend cpu --editable '.[hub]'
        echo "$VIRTUAL_ENV/bin" >> "$GITHUB_PATH"
