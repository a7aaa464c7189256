// The macros that the official kernel builder gives a package's binding.
#pragma once

// The extra step expands NAME, which is a macro, before torch pastes it into identifiers.
#define STABLE_TORCH_LIBRARY_EXPAND(NAME, MODULE) STABLE_TORCH_LIBRARY(NAME, MODULE)
#define STABLE_TORCH_LIBRARY_IMPL_EXPAND(NAME, DEVICE, MODULE) \
  STABLE_TORCH_LIBRARY_IMPL(NAME, DEVICE, MODULE)

// There this makes an empty Python module, whose import registers the ops. Our _ops.py loads the
// library through torch instead, so a build needs no Python headers.
#define REGISTER_EXTENSION(NAME)
