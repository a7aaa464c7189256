"""What the tool knows of other libraries: their settings, hooks and private names."""
