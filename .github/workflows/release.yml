# Builds a package and all that it needs with the official builder, proves those very bytes on a GPU,
# and publishes them. docs/releasing.md explains each command, the runner and the secrets.
name: Release

on:
  workflow_dispatch:
    inputs:
      op:
        description: The package to publish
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
  BRANCH: release/${{ github.run_id }}
  GIT_AUTHOR_NAME: github-actions[bot]
  GIT_AUTHOR_EMAIL: github-actions[bot]@users.noreply.github.com
  GIT_COMMITTER_NAME: github-actions[bot]
  GIT_COMMITTER_EMAIL: github-actions[bot]@users.noreply.github.com

jobs:
  plan:
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    outputs:
      plan: ${{ steps.plan.outputs.plan }}
    steps:
      - uses: actions/checkout@v7
      - uses: ./.github/actions/builder
      - run: samebits release lock "$OP"
      - run: git push --force origin "HEAD:refs/heads/$BRANCH"
      - id: plan
        run: |
          plan=$(samebits release plan "$OP")
          echo "plan=$plan" >> "$GITHUB_OUTPUT"

  # A runner's disk holds one toolchain, so each variant has a runner of its own.
  build:
    needs: plan
    if: fromJSON(needs.plan.outputs.plan).builds[0]
    runs-on: ubuntu-24.04
    strategy:
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.plan).builds }}
    env:
      PACKAGE: ${{ matrix.package }}
      VARIANT: ${{ matrix.variant }}
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ env.BRANCH }}
      - uses: ./.github/actions/builder
      - run: samebits release build "$PACKAGE" "$VARIANT"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.package }}-${{ matrix.variant }}
          path: builds
          if-no-files-found: error
          include-hidden-files: true

  publish:
    needs: [plan, build]
    if: ${{ !failure() && !cancelled() }} # A pure-Python op has no build job.
    runs-on: [self-hosted, linux, x64, gpu]
    environment: release
    permissions:
      contents: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ env.BRANCH }}
      - uses: astral-sh/setup-uv@v9.0.0
      - if: needs.build.result == 'success'
        uses: actions/download-artifact@v8
        with:
          path: builds
          merge-multiple: true
      # Nix's CUDA 12 does not know Blackwell, so `prove` builds that variant with this toolchain.
      - if: contains(fromJSON(needs.plan.outputs.plan).torches, 'cu128')
        uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Prove each variant, under a torch for its CUDA
        env:
          TORCHES: ${{ join(fromJSON(needs.plan.outputs.plan).torches, ' ') }}
        run: |
          for torch in $TORCHES; do
            export VIRTUAL_ENV=$RUNNER_TEMP/$torch
            uv venv --python 3.11 "$VIRTUAL_ENV"
            uv pip install --torch-backend "$torch" --editable '.[hub]'
            (
              if [ "$torch" = cu128 ]; then source .ci/toolchain "$RUNNER_TEMP/tools"; fi
              "$VIRTUAL_ENV/bin/samebits" release prove "$OP"
            )
          done
          echo "$VIRTUAL_ENV/bin" >> "$GITHUB_PATH"
      - env:
          ORG: ${{ inputs.org }}
          ENDPOINT: ${{ inputs.endpoint }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          # The token of the hub that the environment names, and so for no other endpoint.
          SAMEBITS_HUB_TOKEN: ${{ inputs.endpoint == vars.SAMEBITS_HUB && secrets.SAMEBITS_HUB_TOKEN || '' }}
        run: samebits publish "$OP" --from builds --org "$ORG" --endpoint "$ENDPOINT"
      - run: samebits release save "$OP"
      - env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git push origin "HEAD:refs/heads/$BRANCH"
          gh pr create --head "$BRANCH" --title "Pin $OP" --body "The locks, pins and records of a release."
