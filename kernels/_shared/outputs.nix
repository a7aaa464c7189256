# Gives the official builder's flake outputs for the package at `path`.
#
# The builder copies a package without the files that its links point to. So it gets a copy in
# which each link is a real file. Making that copy is an import from a derivation.
{ self, kernel-builder }:
path:
let
  inherit (builtins) mapAttrs readDir seq stringLength substring unsafeDiscardStringContext;
  outputsOf = path: kernel-builder.lib.genKernelFlakeOutputs { inherit self path; };

  registry = ../..;
  relative = substring (stringLength (toString registry)) (-1) (toString path);

  withRealFiles =
    system:
    let
      copy = kernel-builder.inputs.nixpkgs.legacyPackages.${system}.runCommand "source" { } ''
        cp -RL "${registry}${relative}" "$out"
      '';
    in
    # The builder refuses a string. Nix allows the copy as a path once it has been built and read.
    seq (readDir copy) (/. + unsafeDiscardStringContext copy.outPath);
in
mapAttrs (kind: mapAttrs (system: _: (outputsOf (withRealFiles system)).${kind}.${system})) (
  outputsOf path
)
