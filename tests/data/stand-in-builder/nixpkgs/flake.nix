{
  description = "Has nixpkgs' runCommand, with this machine's shell and tools";

  outputs =
    { self }:
    let
      on = system: {
        runCommand =
          name: _: script:
          derivation {
            inherit name system;
            builder = "/bin/sh";
            # Nix kills a builder that closes its output before it ends, as `cp` would.
            args = [ "-euc" "${script}\nexit" ];
            PATH = "/usr/bin:/bin";
          };
      };
    in
    {
      legacyPackages = { x86_64-linux = on "x86_64-linux"; aarch64-linux = on "aarch64-linux"; };
    };
}
