// Picks the op for a job's dtype and kind.
#pragma once

#include "fast.cuh"
#include "sol.cuh"

namespace samebits {

template <typename F>
void dispatch_exact(const Job& job, F&& f) {
  dispatch_half(job.dtype, [&](auto element) {
    f(BiasedOp<decltype(element)>{{job}, job.bias, job.mask, job.balances});
  });
}

template <typename F>
void dispatch_op(const Job& job, F&& f) {
  dispatch_exact(job, [&](auto exact) {
    using T = typename decltype(exact)::Out;
    switch (job.kind) {
      case Kind::kExact:
        return f(exact);
      case Kind::kInt8:
        return f(Int8Op<T>{exact, job.scales});
      case Kind::kFast:
        return f(FastOp<T>{{exact, job.scales}});
      case Kind::kSol:
        return f(SolOp<T>{exact, job.sol});
    }
  });
}

}  // namespace samebits
