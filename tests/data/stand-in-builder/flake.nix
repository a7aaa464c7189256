{
  description = "Has kernel-builder's interface, and refuses what it refuses, but compiles nothing";

  outputs =
    { self }:
    let
      inherit (builtins) all attrValues concatMap isPath listToAttrs pathExists;
      forEach = names: f: listToAttrs (map (name: { inherit name; value = f name; }) names);
      require = holds: cause: holds || throw cause;
    in
    {
      lib.genKernelFlakeOutputs =
        { self, path }:
        let
          manifest = builtins.fromTOML (builtins.readFile (path + "/build.toml"));
          inherit (manifest.general) name backends;
          module = builtins.replaceStrings [ "-" ] [ "_" ] name;
          sections = [ (manifest.torch or { }) ] ++ attrValues (manifest.kernel or { });
          has = file: pathExists (path + "/${file}");

          variantsOn =
            system:
            let
              computes = { cpu = [ "cpu" ]; cuda = [ "cu126" "cu130" "cu132" ]; };
              compiled = concatMap (backend: computes.${backend}) backends;
            in
            if manifest ? torch then
              map (compute: "torch-stable-abi210-${compute}-${system}") compiled
            else
              map (backend: "torch-${backend}") backends;

          # A test that builds puts a script `make` beside this file, to write a variant to $out.
          made =
            system: kind:
            assert require (isPath path) "the package must be given as a path, not as a string";
            assert require (self ? shortRev || self ? dirtyShortRev) "the flake is not in git";
            assert require (all has (concatMap (each: each.src or [ ]) sections)) "a source is gone";
            assert require (has "torch-ext/${module}/__init__.py") "there is no Python package";
            assert require (!has "torch-ext/${module}/${module}") "that folder's name is reserved";
            derivation {
              inherit system;
              name = "${name}-${kind}";
              builder = "/bin/sh";
              args = [ "${./.}/make" name kind ];
            };
          forEachSystem = forEach [ "x86_64-linux" "aarch64-linux" ];
        in
        {
          packages = forEachSystem (system: rec {
            bundle = made system "bundle";
            default = bundle;
            variants = variantsOn system;
            redistributable = forEach variants (made system);
          });
          devShells = forEachSystem (system: { default = made system "shell"; });
        };
    };
}
