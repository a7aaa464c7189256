"""What the engine and the model packages share. Each package links to these files."""
