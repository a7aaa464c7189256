// Registers the ops with torch.
#include "registration.h"
#include "vendor/core/library.h"

namespace samebits {
namespace {

void define(const Library& library) { library.limit("MOST_PRODUCTS", 6); }

}  // namespace
}  // namespace samebits

SAMEBITS_REGISTER(samebits::define)
