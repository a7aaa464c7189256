// Picks each kernel's element type and pack size, lays out the scratch, and launches.
#include <algorithm>

#include "gather_backward.cuh"
#include "gather_forward.cuh"

namespace samebits::cuda {
namespace {

template <typename T, int N>
void launch_forward(const Gather& gather, cudaStream_t stream) {
  using namespace forward;
  const int64_t runs = ceil_div(gather.index.positions, kRun);
  const dim3 grid(Strip<N, kWarps>::blocks(runs, gather.width), gather.part_count);
  copy_rows<T, N><<<grid, kThreads, 0, stream>>>(gather);
  check_launch("gather_forward");
}

template <typename T, int N>
void launch_backward(const Gather& gather, const backward::Chunks& chunks, cudaStream_t stream) {
  using namespace backward;
  const int64_t tasks = int64_t{chunks.windows} + gather.index.rows;
  const dim3 grid(Strip<N, kWarps>::blocks(tasks, gather.width), gather.part_count);
  const int shared = shared_bytes<N>(chunks.size() / kLeaf);
  sum_chunks<T, N><<<grid, kThreads, shared, stream>>>(gather, chunks);
  if (chunks.stored_sums() > 0) {
    constexpr int M = std::min(N, kPackSize<float>);
    const dim3 fold_grid(Strip<M, kWarps>::blocks(chunks.windows, gather.width), gather.part_count);
    const int fold_shared = shared_bytes<M>(ceil_div(chunks.windows, kInFlight));
    fold_chunks<T, M><<<fold_grid, kThreads, fold_shared, stream>>>(gather, chunks);
  }
  check_launch("gather_backward");
}

int64_t stored_floats(const Gather& gather, const backward::Chunks& chunks) {
  return chunks.stored_sums() * gather.width * gather.part_count;
}

}  // namespace

void gather_forward(const Gather& gather, void* stream) {
  dispatch(gather.dtype, [&](auto element) {
    using T = Word<decltype(element), 1>;  // A copy needs only the element's size.
    const bool packed = is_packed<T>(gather.table, gather.width);
    const auto launch = packed ? launch_forward<T, kPackSize<T>> : launch_forward<T, 1>;
    launch(gather, static_cast<cudaStream_t>(stream));
  });
}

int64_t gather_backward_scratch_bytes(const Gather& gather) {
  const backward::Chunks chunks(gather.index.positions);
  return stored_floats(gather, chunks) * sizeof(float) +
         sort_rows_scratch(gather.index) * sizeof(int);
}

void gather_backward(const Gather& gather, void* scratch, void* stream) {
  backward::Chunks chunks(gather.index.positions);
  chunks.sums = static_cast<float*>(scratch);
  int* sort_scratch = reinterpret_cast<int*>(chunks.sums + stored_floats(gather, chunks));
  chunks.sorted = sort_rows(gather.index, sort_scratch, static_cast<cudaStream_t>(stream));

  dispatch(gather.dtype, [&](auto element) {
    using T = decltype(element);
    const bool packed =
        is_packed<T>(gather.table, gather.width) &&
        std::all_of(gather.parts, gather.parts + gather.part_count, [&](const Matrix& part) {
          return !part.data || is_packed<T>(part, gather.width);
        });
    const auto launch = packed ? launch_backward<T, kPackSize<T>> : launch_backward<T, 1>;
    launch(gather, chunks, static_cast<cudaStream_t>(stream));
  });
}

}  // namespace samebits::cuda
