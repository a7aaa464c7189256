{
  description = "samebits: fast GPU kernels that give the same bits as the PyTorch code they replace";

  inputs.kernel-builder.url = "github:huggingface/kernels/v0.19.3";

  outputs =
    { self, kernel-builder }:
    let
      inherit (builtins) attrNames filter head listToAttrs mapAttrs pathExists readDir;
      forEach = names: f: listToAttrs (map (name: { inherit name; value = f name; }) names);

      folderOf = name: ./kernels + "/${name}";
      names = filter (name: pathExists (folderOf name + "/build.toml")) (attrNames (readDir ./kernels));
      outputsOf = path: kernel-builder.lib.genKernelFlakeOutputs { inherit self path; };

      # The root is a package too. The builder takes from it only the files that a package has.
      ops = forEach names (name: outputsOf (folderOf name)) // { minimax-h3 = outputsOf ./.; };
      forEachSystem = forEach [ "x86_64-linux" "aarch64-linux" ];
    in
    {
      # `nix build .#rotary` leaves that op's variants in ./result.
      packages = forEachSystem (system: mapAttrs (_: op: op.packages.${system}.bundle) ops);

      # The ops share their compilers and their torch, so any one's shell serves as the default.
      devShells = forEachSystem (
        system:
        let
          shells = mapAttrs (_: op: op.devShells.${system}.default) ops;
        in
        shells // { default = shells.${head names}; }
      );
    };
}
