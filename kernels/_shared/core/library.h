// Registers a package's ops and limits with torch. A binding lists each once, for
// SAMEBITS_REGISTER.
#pragma once

#include <torch/csrc/stable/library.h>

#include <tuple>

#include "tensor.h"

namespace samebits {

// The kernels for a forward that returns nothing where its launch would not equal torch's own ops.
template <auto kForward>
struct Fusion;

template <typename Result, typename... Arguments, std::optional<Result> (*kForward)(Arguments...)>
struct Fusion<kForward> {
  static inline const char *space, *name;

  static bool check(Arguments... arguments) { return kForward(arguments...).has_value(); }

  static Result run(Arguments... arguments) {
    if (auto fused = kForward(arguments...)) return *std::move(fused);
    StableIValue stack[] = {torch::stable::detail::from(arguments)...};
    const std::string unfused = std::string(space) + "::" + name + "_unfused";
    if (torch_call_dispatcher(unfused.c_str(), "", stack, TORCH_ABI_VERSION)) {
      fail<std::runtime_error>(name, "CUDA out of memory in torch's own ops; ",
                               "if the cause was another, torch has just logged it");
    }
    const auto result = [&](int i) { return torch::stable::detail::to<Tensor>(stack[i]); };
    if constexpr (std::is_same_v<Result, Tensor>) {
      return result(0);
    } else {
      return {result(0), result(1)};
    }
  }
};

// torch takes the schemas, and then each device's kernels. So a binding's list is run for each.
struct Library {
  enum class Part { kSchemas, kCpu, kCuda };

  torch::stable::detail::StableLibrary& library;
  const char* space;
  Part part;

  // An op that C++ computes on every device.
  template <auto kFunction>
  void op(const std::string& name, const std::string& signature) const {
    define(name + signature);
    if (part != Part::kSchemas) library.impl(name.c_str(), TORCH_BOX(kFunction));
  }

  // An op that fuses some of torch's, which _kernels.py has as a formula and runs on the CPU.
  //
  //   NAME          On CUDA, launches the kernel, or else calls NAME_unfused.
  //   NAME_unfused  The formula.
  //   NAME_check    Checks CPU or meta arguments, and says whether CUDA would launch for such.
  template <auto kForward>
  void forward(const char* name, const std::string& arguments,
               const char* results = "Tensor") const {
    using Kernels = Fusion<kForward>;
    Kernels::space = space, Kernels::name = name;
    const std::string check = std::string(name) + "_check";
    const std::string signature = "(" + arguments + ") -> ";
    define(name + signature + results);
    define(name + ("_unfused" + signature) + results);
    define(check + signature + "bool");
    if (part == Part::kCpu) library.impl(check.c_str(), TORCH_BOX(&Kernels::check));
    if (part == Part::kCuda) library.impl(name, TORCH_BOX(&Kernels::run));
  }

  // NAME_backward of such an op. A last argument, `wanted`, has a bit for each gradient to return.
  template <auto kBackward>
  void backward(const char* of, const std::string& arguments) const {
    const std::string name = std::string(of) + "_backward";
    define(name + "(" + arguments + ", int wanted) -> Tensor[]");
    if (part == Part::kCuda) library.impl(name.c_str(), TORCH_BOX(kBackward));
  }

  // A limit is the default in a schema of its own, so that Python reads it and runs no op.
  void limit(const std::string& name, int64_t value) const {
    define(name + "(int value=" + std::to_string(value) + ") -> ()");
  }

  void choices(const std::string& name, Sizes values) const {
    std::string list;
    for (const int64_t value : values) list += (list.empty() ? "" : ",") + std::to_string(value);
    define(name + "(int[] value=[" + list + "]) -> ()");
  }

 private:
  void define(const std::string& schema) const {
    if (part == Part::kSchemas) library.def(schema.c_str());
  }
};

}  // namespace samebits

#define SAMEBITS_RUN(LIST, PART) \
  LIST({m, C10_STRINGIZE(TORCH_EXTENSION_NAME), samebits::Library::Part::PART});

#ifdef CUDA_KERNEL
#define SAMEBITS_REGISTER_CUDA(LIST) \
  STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CUDA, m) { SAMEBITS_RUN(LIST, kCuda) }
#else
#define SAMEBITS_REGISTER_CUDA(LIST)
#endif

// LIST is a function of a `const Library&`. The other macros are those of registration.h.
#define SAMEBITS_REGISTER(LIST)                                                        \
  STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m){SAMEBITS_RUN(                   \
      LIST, kSchemas)} STABLE_TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m){ \
      SAMEBITS_RUN(LIST, kCpu)} SAMEBITS_REGISTER_CUDA(LIST)                           \
      REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
