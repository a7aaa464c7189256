{
  description = "samebits: fast GPU kernels that give the same bits as the PyTorch code they replace";

  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";

  outputs =
    inputs:
    let
      inherit (builtins) attrNames filter head listToAttrs mapAttrs pathExists readDir;
      forEach = names: f: listToAttrs (map (name: { inherit name; value = f name; }) names);
      outputsOf = import ./kernels/_shared/outputs.nix inputs;

      packagesIn =
        folder:
        let
          isPackage = name: pathExists (folder + "/${name}/build.toml");
        in
        forEach (filter isPackage (attrNames (readDir folder))) (name: outputsOf (folder + "/${name}"));
      ops = packagesIn ./kernels;

      # The root is a package too. The builder takes from it only the files that a package has.
      all = ops // packagesIn ./models // { minimax-h3 = outputsOf ./.; };
      forEachSystem = forEach [ "x86_64-linux" "aarch64-linux" ];
    in
    {
      # `nix build .#rotary` leaves that op's variants in ./result.
      packages = forEachSystem (system: mapAttrs (_: each: each.packages.${system}.bundle) all);

      # The ops share their compilers and their torch, so any one's shell serves as the default.
      devShells = forEachSystem (
        system:
        let
          shells = mapAttrs (_: each: each.devShells.${system}.default) all;
        in
        shells // { default = shells.${head (attrNames ops)}; }
      );
    };
}
