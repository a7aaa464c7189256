// Checks the arguments, allocates the results, and registers the ops with torch.
#include "decode.h"
#include "encode.h"
#include "registration.h"
#include "vendor/core/library.h"

namespace samebits {
namespace {

using Numbers = std::vector<int64_t>;

// The tails of so many weights still have their starts in 32 bits.
constexpr int64_t kMaxWeights = int64_t{1} << 33;

Layout layout_of(const char* op, int64_t weights, ScalarType dtype) {
  if (dtype != ScalarType::BFloat16 && dtype != ScalarType::Half) {
    fail(op, "the dtype is ", torch::headeronly::toString(dtype), "; expected bfloat16 or float16");
  }
  if (weights < 1 || weights > kMaxWeights) {
    fail(op, "there are ", weights, " weights; expected from 1 to 2^33");
  }
  return {weights, dtype == ScalarType::Half};
}

void require_flat(const char* op, const char* name, const Tensor& tensor, ScalarType dtype) {
  require_tensor(op, name, tensor);
  const bool is_aligned = reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % sizeof(Words) == 0;
  if (tensor.dim() != 1 || !tensor.is_contiguous() || !is_aligned ||
      tensor.scalar_type() != dtype) {
    fail(op, name, " must be flat, contiguous, aligned to 16 bytes, and of dtype ",
         torch::headeronly::toString(dtype));
  }
}

// `symbols` are the nine commonest, from the most common.
Encoding encoding_of(const Tensor& weights, const Numbers& symbols) {
  require_tensor("encode", "weights", weights);
  require_flat("encode", "weights", weights, weights.scalar_type());
  if (symbols.size() != kLevels * kEscape) fail("encode", "expected nine symbols");
  Words tables{};
  for (size_t i = 0; i < symbols.size(); ++i) {
    tables.at[i / kEscape] |= (symbols[i] & 0xFF) << i % kEscape * 8;
  }
  const Layout layout = layout_of("encode", weights.numel(), weights.scalar_type());
  return Encoding(layout, weights.const_data_ptr(), tables);
}

template <typename Pass>
void run(const Pass& pass, const Tensor& weights) {
  if (weights.is_cpu()) {
    cpu::for_each_tile(pass);
  } else if constexpr (kHasCuda) {
    cuda::for_each_tile(pass, OnDevice(weights).stream);
  }
}

// Returns the words in each tile's tail.
Tensor measure(Tensor weights, Numbers symbols) {
  const Encoding encoding = encoding_of(weights, symbols);
  const Tensor out = allocate("encode", weights, {encoding.layout.tiles()}, ScalarType::Long);
  run(Measure{encoding, static_cast<int64_t*>(out.mutable_data_ptr())}, weights);
  return out;
}

// `ends` is the running sum of what `measure` returns, and `tail_words` its last element.
Tensor encode(Tensor weights, Tensor ends, Numbers symbols, int64_t tail_words) {
  const Encoding encoding = encoding_of(weights, symbols);
  require_same_device("encode", "ends", ends, "weights", weights);
  require_flat("encode", "ends", ends, ScalarType::Long);
  if (ends.numel() != encoding.layout.tiles() || tail_words < 0) {
    fail("encode", "the tails were not measured on these weights");
  }
  const int64_t bytes = 4 * (encoding.layout.tails() + tail_words);
  const Tensor out = allocate("encode", weights, {bytes}, ScalarType::Byte);
  const auto* each_end = static_cast<const int64_t*>(ends.const_data_ptr());
  run(Write{encoding, each_end, tail_words, static_cast<uint32_t*>(out.mutable_data_ptr())},
      weights);
  return out;
}

int64_t count_dense(const Numbers& shape, const Numbers& strides) {
  if (shape.size() != strides.size()) fail("decode", "expected a stride for each axis");
  int64_t weights = 1, span = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    weights *= std::max<int64_t>(shape[axis], 0);
    span += (shape[axis] - 1) * strides[axis];
  }
  if (span != weights) {
    fail("decode", "strides ", shape_name(strides), " are not dense for ", shape_name(shape));
  }
  return weights;
}

Tensor decode(Tensor data, Numbers shape, Numbers strides, ScalarType dtype) {
  require_flat("decode", "data", data, ScalarType::Byte);
  const Layout layout = layout_of("decode", count_dense(shape, strides), dtype);
  const int64_t tail_words = data.numel() / 4 - layout.tails();
  if (tail_words < 0) {
    fail("decode", "data has ", data.numel(), " bytes; too few for shape ", shape_name(shape));
  }
  const Tensor out = allocate_strided("decode", data, shape, strides, dtype);
  const Decoding job{layout, static_cast<const uint32_t*>(data.const_data_ptr()), tail_words,
                     static_cast<uint16_t*>(out.mutable_data_ptr())};
  if (data.is_cpu()) {
    cpu::decode(job);
  } else if constexpr (kHasCuda) {
    cuda::decode(job, OnDevice(data).stream);
  }
  return out;
}

void define(const Library& library) {
  library.op<measure>("measure", "(Tensor weights, int[] symbols) -> Tensor");
  library.op<encode>("encode",
                     "(Tensor weights, Tensor ends, int[] symbols, int tail_words) -> Tensor");
  library.op<decode>("decode",
                     "(Tensor data, int[] shape, int[] strides, ScalarType dtype) -> Tensor");
}

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
