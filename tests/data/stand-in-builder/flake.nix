{
  description = "Has kernel-builder's interface, and refuses what it refuses, but compiles nothing";

  inputs.nixpkgs.url = "path:NIXPKGS"; # tests/flakes.py fills in the folder beside this file.

  outputs =
    { self, nixpkgs }:
    let
      inherit (builtins) all any attrValues concatMap elem isPath listToAttrs match pathExists;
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
          listed = [ "build.toml" ] ++ concatMap (each: each.src or [ ]) sections;
          pyext = (manifest.torch or manifest.torch-noarch).pyext or [ "py" "pyi" ];
          has = file: pathExists (path + "/${file}");

          # The listed files and the Python package alone. A link stays a link, and so dangles.
          source = builtins.path {
            inherit path;
            name = "source";
            filter =
              file: type:
              let
                relative = builtins.substring (builtins.stringLength (toString path) + 1) (-1) file;
                leadsTo = each: match "${relative}/.*" each != null;
              in
              if type == "directory" then
                match "torch-ext(/.*)?" relative != null || any leadsTo listed
              else
                elem relative listed || any (end: match "torch-ext/.*\\.${end}" relative != null) pyext;
          };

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

          # The script `make` beside this file writes $out.
          made =
            system: kind:
            assert require (isPath path) "the package must be given as a path, not as a string";
            assert require (self ? shortRev || self ? dirtyShortRev) "the flake is not in git";
            assert require (all has listed) "a source is gone";
            assert require (has "torch-ext/${module}/__init__.py") "there is no Python package";
            assert require (!has "torch-ext/${module}/${module}") "that folder's name is reserved";
            nixpkgs.legacyPackages.${system}.runCommand "${name}-${kind}" { } ''
              find ${source} -xtype l -printf '%P dangles\n' | (! grep . >&2)
              sh -eu ${./make} ${source} ${kind}
            '';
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
