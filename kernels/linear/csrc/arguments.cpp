// Reads the op's arguments.
