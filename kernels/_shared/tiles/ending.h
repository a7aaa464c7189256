// What an epilogue does with a product's sums. Strides count elements, and what is absent is null.
#pragma once

#include "../rows/batch.h"

namespace samebits {

enum class Activation { kNone, kSilu, kGeluTanh, kGelu };

// Rows that are contiguous, and aligned to 16 bytes.
struct Strided {
  const void* data;
  int64_t stride;
};

constexpr int kMostLoras = 3;

struct Lora {
  Strided down, up;  // (rows, rank) and (columns, rank)
  int rank;
  float scaling;
};

// What turns sums into a linear layer's output: its bias, and the terms of its LoRAs.
struct Terms {
  const void* bias;
  bool rounds_before_bias;
  int lora_count;
  Lora loras[kMostLoras];
};

struct Ending {
  int rows, columns;
  int positions;  // The rows of one sample.
  Terms terms[2];
  bool has_late_terms;  // A LoRA, or a bias that comes after the rounding.
  Activation activation;
  bool is_gated;  // A tile's right half, with the second terms, is a factor of its left half.
  bool round_once;
  int flags;
  Batch gate, table, residual, out;
  Matrix choice;  // (samples, positions) of bool, which picks the gate's row.
};

}  // namespace samebits
