// A misfit is no error here: torch's own ops then compute the product, or raise.
#include "arguments.h"

#include <climits>

namespace samebits {
namespace {

constexpr int kPack = 8;  // Elements in 16 bytes.
constexpr int64_t kMostSize = 1 << 26;  // Of one axis, so that tiles and steps count in 32 bits.
constexpr int kMostSamples = 8;  // Of an input in which each is a product of its own.

struct Misfit {
  const char *name, *why;
};

void require(bool holds, const char* name, const char* why) {
  if (!holds) throw Misfit{name, why};
}

template <typename Item>
struct Queue {
  const std::vector<Item>& items;
  size_t taken = 0;

  const Item& next() {
    if (taken == items.size()) fail("linear", "a list is too short for its products");
    return items[taken++];
  }
};

// The bytes from a tensor's first element to its last.
struct Span {
  const char *begin, *end;

  explicit Span(const Tensor& tensor) : begin(static_cast<const char*>(tensor.const_data_ptr())) {
    const Sizes sizes = tensor.sizes(), strides = tensor.strides();
    int64_t last = 0;
    for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
    end = begin + (last + 1) * tensor.element_size();
  }

  bool meets(const Span& other) const { return begin < other.end && other.begin < end; }
};

// Whether two results, whose spans meet, are different columns or positions of one tensor.
bool are_apart(const Ending& a, const Ending& b) {
  if (a.out.data > b.out.data) return are_apart(b, a);
  const int64_t offset = static_cast<Half*>(b.out.data) - static_cast<Half*>(a.out.data);
  const int64_t pitch = a.out.row_stride, sample = a.out.batch_stride;
  if (pitch != b.out.row_stride || sample != b.out.batch_stride) return false;
  const auto extent = [&](const Ending& of) { return (of.positions - 1) * pitch + of.columns; };
  if (offset >= extent(a) && offset + extent(b) <= sample) return true;
  return pitch && sample % pitch == 0 && offset % pitch >= a.columns &&
         offset % pitch + b.columns <= pitch;
}

// One sample as a product of its own. `stride` is between the input's samples.
Product sample_of(Product product, int64_t sample, int64_t stride) {
  const auto move = [&](auto*& data, int64_t bytes) {
    if (data) data = const_cast<char*>(static_cast<const char*>(data)) + sample * bytes;
  };
  Ending& e = product.ending;
  e.rows = e.positions;
  move(product.input.data, sizeof(Half) * stride);
  move(e.choice.data, e.choice.row_stride);
  for (Terms& terms : e.terms) {
    for (Lora& lora : terms.loras) move(lora.down.data, sizeof(Half) * e.rows * lora.down.stride);
  }
  for (Batch* of : {&e.gate, &e.residual, &e.out}) move(of->data, sizeof(Half) * of->batch_stride);
  return product;
}

class Reader {
 public:
  explicit Reader(const Lists& lists)
      : tensors_{lists.tensors}, numbers_{lists.numbers}, scalings_{lists.scalings},
        outs_(lists.outs), dtype_(lists.outs[0].scalar_type()) {
    require(dtype_ == ScalarType::BFloat16 || dtype_ == ScalarType::Half, "out", "is not 16 bits");
    for (const Tensor& out : outs_) written_.emplace_back(out);
  }

  std::vector<Product> products() {
    std::vector<Product> found, launched;
    for (size_t i = 0; i < outs_.size(); ++i) {
      found.push_back(product(i));
      for (size_t j = 0; j < i; ++j) {
        require(!written_[i].meets(written_[j]) || are_apart(found[i].ending, found[j].ending),
                "out", "may overlap another");
      }
      const Ending& e = found[i].ending;
      if (!uneven_) launched.push_back(found[i]);
      for (int j = 0; uneven_ && j < e.rows / e.positions; ++j) {
        launched.push_back(sample_of(found[i], j, *uneven_));
      }
    }
    return launched;
  }

 private:
  Product product(size_t index) {
    const Tensor &input = next("input"), &out = outs_[index];
    require(input.dim() > 0 && input.numel() > 0, "input", "is empty");
    const Sizes sizes = input.sizes();
    leading_ = sizes.slice(0, sizes.size() - 1);
    const int64_t depth = sizes.back(), rows = input.numel() / depth, columns = out.dim() ? out.sizes().back() : 0;
    require(columns > 0 && std::max({rows, columns, depth}) <= kMostSize, "weight",
            "is empty or too large");

    uneven_.reset();
    Product product{rows_of("input", input, depth, &uneven_), {}, int(depth)};
    Ending& e = product.ending;
    e.rows = rows, e.columns = columns, e.positions = leading_.empty() ? 1 : leading_.back();
    const int64_t activation = numbers_.next();
    require(activation >= 0 && activation <= int(Activation::kGelu), "a step", "is unknown");
    e.activation = static_cast<Activation>(activation);
    e.is_gated = numbers_.next(), e.round_once = numbers_.next();
    for (int i = 0; i <= e.is_gated; ++i) {
      product.weights[i] = read_terms(e.terms[i], input, columns);
      e.has_late_terms |= e.terms[i].rounds_before_bias || e.terms[i].lora_count;
    }
    e.out = result_like("out", out, e);
    const bool has_residual = numbers_.next(), has_gate = numbers_.next();
    const bool has_table = numbers_.next(), has_choice = numbers_.next();
    require(has_gate ? has_residual : !has_table && !has_choice && !e.round_once, "a step",
            "lacks another");
    if (has_residual) {
      const Tensor& residual = tensors_.next();
      e.residual = result_like("residual", residual, e);
      const bool is_out = e.residual.data == e.out.data &&
                          e.residual.row_stride == e.out.row_stride &&
                          e.residual.batch_stride == e.out.batch_stride;
      require_unwritten("residual", residual, is_out ? &written_[index] : nullptr);
    }
    if (has_gate) read_gate(e, has_table, has_choice);
    return product;
  }

  // Returns the rows of the weight that the columns come from.
  Strided read_terms(Terms& terms, const Tensor& input, int64_t columns) {
    const Tensor& weight = next("weight");
    require(weight.dim() == 2, "weight", "is no matrix");
    const int64_t outputs = weight.size(0), start = numbers_.next(), stop = numbers_.next();
    require(stop - start == columns, "out", "has another shape");
    require(start >= 0 && start + columns <= outputs && start % kPack == 0 && outputs % kPack == 0,
            "weight", "has rows that are not whole groups of 8");
    const auto from_start = [&](const char* name, const Tensor& matrix, int64_t width) {
      const Batch all = batch_of(name, matrix, {outputs}, width, false, dtype_);
      require(all.row_stride >= width, name, "has one row, or rows that overlap");
      return Strided{all.line<Half>(0, start).data, all.row_stride};
    };
    if (numbers_.next()) {
      terms.bias = static_cast<Half*>(batch_of("bias", next("bias"), {}, outputs, false, dtype_).data) + start;
      terms.rounds_before_bias = input.dim() != 2 && !input.is_contiguous();  // As in F.linear.
    }
    const int64_t loras = numbers_.next();
    require(loras >= 0 && loras <= kMostLoras, "lora", "is too long a list");
    while (terms.lora_count < loras) {
      const Tensor &down = next("lora"), &up = next("lora");
      require(up.dim() == 2 && up.size(1) > 0 && up.size(1) <= kMostSize, "lora", "has no rank");
      const int rank = up.size(1);
      const Lora& lora = terms.loras[terms.lora_count++] = {rows_of("lora", down, rank), from_start("lora", up, rank), rank, float(scalings_.next())};
      require(std::max(lora.down.stride, lora.up.stride) <= INT_MAX, "lora", "has too long a stride");
    }
    return from_start("weight", weight, input.sizes().back());
  }

  void read_gate(Ending& e, bool has_table, bool has_choice) {
    const Tensor& gate = next("gate");
    if (has_table) {
      e.table = batch_of("table", next("table"), {}, e.columns, false,
                         e.round_once ? ScalarType::Float : dtype_);
    }
    if (!has_choice) {
      e.gate = batch_of("gate", gate, leading_, e.columns, true, dtype_);
      return;
    }
    const Tensor& choice = next("choice");
    require(leading_.size() == 2 && choice.dim() == 2 && choice.size(1) == leading_[1] &&
                (choice.size(0) == 1 || choice.size(0) == leading_[0]) &&
                choice.scalar_type() == ScalarType::Bool,
            "choice", "is not (B, S) or (1, S) of bool");
    e.gate = batch_of("gate", gate, {leading_[0], 2}, e.columns, false, dtype_);
    e.choice = matrix_to_read(choice);
    if (choice.size(0) == 1) e.choice.row_stride = 0;
  }

  const Tensor& next(const char* name) {
    const Tensor& tensor = tensors_.next();
    require_unwritten(name, tensor, nullptr);
    return tensor;
  }

  void require_unwritten(const char* name, const Tensor& tensor, const Span* except) const {
    require_beside(name, tensor);
    const Span read(tensor);
    for (const Span& span : written_) {
      require(&span == except || !span.meets(read), name, "may overlap out");
    }
  }

  void require_beside(const char* name, const Tensor& tensor) const {
    require(tensor.is_cuda() == outs_[0].is_cuda() &&
                tensor.get_device_index() == outs_[0].get_device_index(),
            name, "is on another device");
  }

  // A tensor of (*leading, width) as samples of rows. An axis of one has a stride of 0.
  static Batch batch_of(const char* name, const Tensor& tensor, Sizes leading, int64_t width,
                        bool broadcasts, ScalarType dtype) {
    require(tensor.scalar_type() == dtype, name, "has another dtype");
    const Sizes sizes = tensor.sizes(), strides = tensor.strides();
    const int missing = int(leading.size()) + 1 - int(sizes.size());
    require(!sizes.empty() && (broadcasts ? missing >= 0 : missing == 0) && sizes.back() == width,
            name, "has another shape");
    Batch batch{const_cast<void*>(tensor.const_data_ptr()), 0, 0, strides.back(), width};
    int64_t samples = 1;
    for (int axis = int(leading.size()) - 1; axis >= 0; --axis) {
      const int64_t size = axis < missing ? 1 : sizes[axis - missing];
      require(size == leading[axis] || (broadcasts && size == 1), name, "has another shape");
      const int64_t stride = size == 1 ? 0 : strides[axis - missing];
      if (axis + 1 == int(leading.size())) {
        batch.row_stride = stride;
      } else if (leading[axis] > 1) {
        if (samples == 1) batch.batch_stride = stride;
        require(stride == samples * batch.batch_stride, name, "has unevenly spaced samples");
        samples *= leading[axis];
      }
    }
    require(batch.is_packed<Half>(), name, "has rows that are not whole, aligned packs of 8");
    return batch;
  }

  // With `uneven`, a few samples may lie further apart than their rows, and it gets their stride.
  Strided rows_of(const char* name, const Tensor& tensor, int64_t width,
                  std::optional<int64_t>* uneven = nullptr) const {
    const Batch batch = batch_of(name, tensor, leading_, width, false, dtype_);
    const int64_t positions = leading_.empty() ? 1 : leading_.back(), rows = tensor.numel() / width;
    const int64_t stride = rows == 1 ? width : positions == 1 ? batch.batch_stride : batch.row_stride;
    const bool is_even = rows == positions || batch.batch_stride == positions * stride;
    const bool is_split = uneven && batch.batch_stride > positions * stride && rows / positions <= kMostSamples;
    require(stride >= width && (is_even || is_split), name, "has unevenly spaced rows");
    if (!is_even) *uneven = batch.batch_stride;
    return {batch.data, stride};
  }

  // In row-major order, since torch's sum would keep any other of the residual.
  Batch result_like(const char* name, const Tensor& tensor, const Ending& e) const {
    require_beside(name, tensor);
    const Batch batch = batch_of(name, tensor, leading_, e.columns, false, dtype_);
    const int64_t sample = (e.positions - 1) * batch.row_stride + e.columns;
    require((e.positions == 1 || batch.row_stride >= e.columns) &&
                (e.rows == e.positions || batch.batch_stride >= sample),
            name, "is transposed or expanded");
    return batch;
  }

  Queue<Tensor> tensors_;
  Queue<int64_t> numbers_;
  Queue<double> scalings_;
  const std::vector<Tensor>& outs_;
  ScalarType dtype_;
  std::vector<Span> written_;
  Sizes leading_;  // The axes of the current input, without the last.
  std::optional<int64_t> uneven_;
};

}  // namespace

std::string read_products(const Lists& lists, std::vector<Product>& products) {
  if (lists.outs.empty()) fail("linear", "outs is empty; expected a tensor for each product");
  try {
    products = Reader(lists).products();
    return "";
  } catch (const Misfit& misfit) {
    return std::string(misfit.name) + " " + misfit.why;
  }
}

}  // namespace samebits
