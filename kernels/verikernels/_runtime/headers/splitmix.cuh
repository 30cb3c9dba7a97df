// The generator of splitmix.py.
#pragma once
#include "common.cuh"

constexpr uint64 SPLITMIX_STEP = FROM_PYTHON(_runtime.splitmix.STEP);

PORTABLE uint64 draw(uint64 key, uint64 index) {
  uint64 z = key + (index + 1) * SPLITMIX_STEP;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ULL;
  z = (z ^ z >> 27) * 0x94d049bb133111ebULL;
  return z ^ z >> 31;
}
