// What kernels ask of the runtime: the core that they run on, launches, and a way to fail.
#pragma once
#include <cstddef>
#include <cstdint>
#include <initializer_list>

namespace pto::host {

constexpr int kSignalsPerCore = 16;
constexpr int kMaxVectorCores = 2;

// One simulated core. In a mixed block, cores[0] is the cube core and the vector cores follow it.
struct Core {
  char* memory;
  int block;
  int subblock;
  bool is_cube;
  Core* cores;
  int vector_cores;
  int signals[kMaxVectorCores * kSignalsPerCore];  // received and not yet waited for
};

struct Launch {
  const char* name;
  int64_t blocks;
  int vector_cores;  // beside each cube core of a mixed kernel; 0 for any other
  size_t core_bytes;
  void (*body)(const void* arguments);
};

// Notes a launch, with a copy of its arguments.
void enqueue(const Launch& launch, const void* arguments, size_t bytes);

// Runs the blocks of all noted launches side by side. If one fails, so does the caller.
void synchronize();

[[gnu::pure]] Core& this_core();

// Lets the other cores of the block run until signal `id` has arrived, and consumes it.
void await_signal(int id);

[[noreturn, gnu::cold, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

using Sizes = std::initializer_list<int64_t>;
[[noreturn, gnu::cold]] void fail_out_of_range(const char* place, Sizes offset, Sizes extent, Sizes shape);

}  // namespace pto::host
