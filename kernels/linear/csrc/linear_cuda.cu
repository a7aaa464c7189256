// Plans the tiles, and launches.
#include <algorithm>
#include <atomic>

#include "estimate.h"
#include "linear.cuh"

namespace samebits::linear {
namespace {

constexpr int kMostDevices = 64;
constexpr int kBandRows = 8;  // In clusters.
constexpr int kDepth = Loop<Half>::kDepth;

CUtensorMap map_of(const Strided& matrix, int rows, int depth, int box_rows) {
  const cuuint64_t stride = 2 * matrix.stride;
  return tensor_map(const_cast<void*>(matrix.data), {2 * cuuint64_t(depth), cuuint64_t(rows), 1, 1},
                    {stride, stride, stride}, box_rows);
}

cudaLaunchAttribute in_pairs() {
  cudaLaunchAttribute attribute{cudaLaunchAttributeClusterDimension};
  attribute.val.clusterDim = {kPair, 1, 1};
  return attribute;
}

// The clusters that the current device runs at once. The first call prepares the kernel there.
template <typename T>
int most_workers() {
  static_assert(sizeof(Shared<T>) <= kMostSharedBytes && sizeof(Plan) <= 32764);
  static std::atomic<int> known[kMostDevices];
  int device = 0;
  cudaGetDevice(&device);
  cudaSetDevice(device);  // The driver's functions need a context, which a new thread lacks.
  int workers = device < kMostDevices ? known[device].load() : 0;
  if (workers) return workers;
  cudaLaunchAttribute attribute = in_pairs();
  const cudaLaunchConfig_t config{kPair, kThreads, sizeof(Shared<T>), nullptr, &attribute, 1};
  cudaFuncSetAttribute(multiply<T>, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared<T>));
  cudaOccupancyMaxActiveClusters(&workers, multiply<T>, &config);
  check_launch("linear");
  if (!workers) throw std::runtime_error("linear: this GPU has no room for a cluster");
  if (device < kMostDevices) known[device] = workers;
  return workers;
}

Bands bands_of(const Ending& ending) {
  const int columns = parts(ending.columns, ending.is_gated ? kHalf : kColumns);
  return Bands::of(parts(ending.rows, kRows), columns, kBandRows);
}

Schedule schedule_of(const Product* products, int count, int workers) {
  int tiles = 0, least_steps = INT_MAX;
  for (int i = 0; i < count; ++i) {
    tiles += bands_of(products[i].ending).size();
    least_steps = std::min(least_steps, parts(products[i].depth, kDepth));
  }
  return Schedule::of(tiles, std::min(tiles, workers), least_steps);
}

template <typename T>
void launch(const Product* products, int count, const Allocate& scratch, cudaStream_t stream) {
  Plan plan;
  plan.schedule = schedule_of(products, count, most_workers<T>());
  for (int i = 0, tiles = 0; i < count; ++i) {
    const auto& [input, weights, depth, ending] = products[i];
    Part& part = plan.parts[i];
    part.input = map_of(input, ending.rows, depth, kRows);
    part.halves[0] = map_of(weights[0], ending.columns, depth, kHalf);
    part.halves[1] =
        ending.is_gated ? map_of(weights[1], ending.columns, depth, kHalf) : part.halves[0];
    part.ending = ending;
    part.bands = bands_of(ending);
    part.first_tile = tiles;
    part.end_tile = tiles += part.bands.size();
    part.steps = parts(depth, kDepth);
  }
  const int64_t relay_bytes = plan.schedule.left * sizeof(typename Loop<T>::Relays);
  plan.relays = plan.schedule.has_pieces() ? scratch(relay_bytes) : nullptr;

  cudaLaunchAttribute attributes[] = {in_pairs(),
                                      {cudaLaunchAttributeProgrammaticStreamSerialization}};
  attributes[1].val.programmaticStreamSerializationAllowed = 1;
  const dim3 grid(kPair * plan.schedule.workers);
  const cudaLaunchConfig_t config{grid, kThreads, sizeof(Shared<T>), stream, attributes, 2};
  cudaLaunchKernelEx(&config, multiply<T>, plan);
  check_launch("linear");
}

}  // namespace
}  // namespace samebits::linear

bool samebits::cuda::is_faster(const Product* products, int count) {
  using namespace linear;
  const int workers = most_workers<BFloat16>();
  const double step = double(workers) * kPair * kRows * kColumns * kDepth;
  double tiles = 0, steps = 0, torchs = 0;
  for (int i = 0; i < count; ++i) {
    const int own = bands_of(products[i].ending).size();
    tiles += own;
    steps += own * std::max<double>(parts(products[i].depth, kDepth), estimate::kOurTile);
    torchs += estimate::of_torch(products[i], step, kDepth);
  }
  const double longest = schedule_of(products, count, workers).length() * steps / tiles;
  return estimate::of_ours(steps / workers, longest) < torchs;
}

void samebits::cuda::multiply(Dtype dtype, const Product* products, int count,
                              const Allocate& scratch, void* stream) {
  const auto launch = dtype == Dtype::kFloat16 ? linear::launch<Half> : linear::launch<BFloat16>;
  for (int first = 0; first < count; first += kMostProducts) {
    launch(products + first, std::min(count - first, kMostProducts), scratch,
           static_cast<cudaStream_t>(stream));
  }
}
