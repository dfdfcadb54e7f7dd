// The host's stand-in for kernel<<<blocks>>>(arguments).
#pragma once
#include "tile.hpp"

#define PTO_HOST

namespace pto::host {

template <class Body> void enqueue(const char* name, int64_t blocks, int vector_cores, Body body) {
  const auto call = [](const void* copy) { (*static_cast<const Body*>(copy))(); };
  enqueue({name, blocks, vector_cores, kCoreBytes, call}, &body, sizeof body);
}

}  // namespace pto::host
