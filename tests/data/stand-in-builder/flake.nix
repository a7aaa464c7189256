{
  description = "Has kernel-builder's interface and reads a package as it would, but builds nothing";

  outputs =
    { self }:
    {
      lib.genKernelFlakeOutputs =
        { self, path }:
        let
          manifest = builtins.fromTOML (builtins.readFile (path + "/build.toml"));
          sections = [ (manifest.torch or { }) ] ++ builtins.attrValues (manifest.kernel or { });
          sources = builtins.concatMap (section: section.src or [ ]) sections;
          made =
            kind: system:
            assert self ? outPath;
            assert builtins.all (source: builtins.pathExists (path + "/${source}")) sources;
            derivation {
              inherit system;
              name = "${manifest.general.name}-${kind}";
              builder = "/bin/false";
            };
          forEachSystem = f: {
            x86_64-linux = f "x86_64-linux";
            aarch64-linux = f "aarch64-linux";
          };
        in
        {
          packages = forEachSystem (system: rec {
            bundle = made "bundle" system;
            default = bundle;
          });
          devShells = forEachSystem (system: { default = made "shell" system; });
        };
    };
}
