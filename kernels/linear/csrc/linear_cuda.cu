// Plans the tiles, and launches.
#include <algorithm>
#include <atomic>

#include "estimate.h"
#include "linear.cuh"

namespace samebits::linear {
namespace {

constexpr int kMostDevices = 64;

CUtensorMap map_of(const Strided& matrix, int rows, int depth, int box_rows) {
  const cuuint64_t stride = 2 * matrix.stride;
  return tensor_map(const_cast<void*>(matrix.data), {2 * cuuint64_t(depth), cuuint64_t(rows), 1, 1},
                    {stride, stride, stride}, box_rows);
}

// The clusters that the current device runs at once. The first call prepares the kernel there.
template <typename Shared>
int workers_for(const cudaLaunchConfig_t& config) {
  static std::atomic<int> known[kMostDevices];
  int device = 0;
  cudaGetDevice(&device);
  cudaSetDevice(device);  // The driver's functions need a context, which a new thread lacks.
  int workers = device < kMostDevices ? known[device].load() : 0;
  if (workers) return workers;
  cudaFuncSetAttribute(multiply<Shared>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                       sizeof(Shared));
  cudaOccupancyMaxActiveClusters(&workers, multiply<Shared>, &config);
  check_launch("linear");
  if (!workers) throw std::runtime_error("linear: this GPU has no room for a cluster");
  if (device < kMostDevices) known[device] = workers;
  return workers;
}

template <typename Shared>
bool launch(const Product* products, int count, const Allocate* scratch, void* stream,
            const int64_t* tune) {
  using Plan = typename Shared::Plan;
  constexpr int kPair = Shared::Mainloop::kBlocks;
  static_assert(sizeof(Shared) <= kMostSharedBytes && sizeof(Plan) <= 32764);
  using Mainloop = typename Shared::Mainloop;
  constexpr int kHalf = Shared::Epilogue::kHalf;
  cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeClusterDimension},
                                      {cudaLaunchAttributeProgrammaticStreamSerialization}};
  attributes[0].val.clusterDim = {kPair, 1, 1};
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{dim3(kPair), dim3(kThreads), sizeof(Shared),
                            static_cast<cudaStream_t>(stream), attributes, 1};
  const int workers = workers_for<Shared>(config);

  Plan plan; promotion = tune[5];
  int tiles = 0, least_steps = INT_MAX;
  double steps = 0, torchs = 0;
  const double step = double(workers) * kPair * Mainloop::kRows * 2 * kHalf * Mainloop::kDepth;
  for (int i = 0; i < count; ++i) {
    const auto& [input, weights, depth, ending] = products[i];
    auto& part = plan.parts[i];
    if (scratch) {
    part.input = map_of(input, ending.rows, depth, Mainloop::kRows);
    part.halves[0] = map_of(weights[0], ending.columns, depth, 2 * kHalf / kPair);
    part.halves[1] =
        ending.is_gated ? map_of(weights[1], ending.columns, depth, 2 * kHalf / kPair) : part.halves[0];
    }
    part.ending = ending;
    part.bands = Bands<kPair>::of(parts(ending.rows, Mainloop::kRows),
                           parts(ending.columns, ending.is_gated ? kHalf : 2 * kHalf), tune[1] * 2 / kPair);
    part.ending.flags = tune[4]; part.bands.snake = tune[4] & 1;
    part.first_tile = tiles;
    part.end_tile = tiles += part.bands.size();
    part.steps = parts(depth, Mainloop::kDepth);
    least_steps = std::min(least_steps, part.steps);
    steps += part.bands.size() * std::max<double>(part.steps, estimate::kOurTile);
    torchs += estimate::of_torch(products[i], step, Mainloop::kDepth);
  }
  plan.schedule = Schedule::of(tiles, std::min(tiles, workers), least_steps, tune[2]);
  if (tune[4] & 32) printf("workers %d\n", workers);
  if (!scratch) return estimate::of_ours(steps / workers, plan.schedule.length() * steps / tiles) < torchs;
  plan.relays = nullptr;
  if (plan.schedule.has_pieces()) {
    plan.relays = (*scratch)(plan.schedule.left * sizeof(typename Mainloop::Relays));
  }
  config.numAttrs += tune[3];
  config.gridDim = dim3(kPair * plan.schedule.workers);
  cudaLaunchKernelEx(&config, multiply<Shared>, plan);
  check_launch("linear");
  return true;
}

}  // namespace
}  // namespace samebits::linear

bool samebits::cuda::multiply(Dtype dtype, const Product* products, int count,
                              const Allocate* scratch, void* stream, const int64_t* tune) {
  using namespace linear;
  if (dtype == Dtype::kFloat16) return launch<Shared<Half, 2, 192, 5, 2>>(products, count, scratch, stream, tune);
  if (tune[0] == 1) return launch<Shared<BFloat16, 2, 192, 5, 4>>(products, count, scratch, stream, tune);
  return launch<Shared<BFloat16, 2, 192, 5, 2>>(products, count, scratch, stream, tune);
}
