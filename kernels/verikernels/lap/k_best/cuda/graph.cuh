// The graph of small slacks, as in cpu/graph.py. All the threads of a block call these functions together.
#pragma once
#include "workspace.cuh"

constexpr int N_OCTAVES = 2048;
constexpr double NOISE = FROM_PYTHON(lap.k_best.limits.NOISE);

struct Graph {
  int stride;
  int *last, *column;
  double *slack, *hub_slack;

  PORTABLE int first(int node) const { return node * stride; }

  // Appends the edges that a warp's lanes want, in the order of the lanes. Returns the new end.
  PORTABLE int append(int end, bool is_wanted, int j, double value) const {
    const unsigned wanted = __ballot_sync(WHOLE_WARP, is_wanted);
    const int edge = end + __popc(wanted & ((1u << threadIdx.x % 32) - 1));
    if (is_wanted) column[edge] = j, slack[edge] = fmax(value, 0.0);
    return end + __popc(wanted);
  }
};

// Sets the reach to the least power of two that has `wanted` positive slacks below it, or to infinity.
__device__ void choose_reach(const Problem &p, int wanted, Progress &progress) {
  __shared__ int octaves[N_OCTAVES];
  const auto count = [&](double slack, double duals) {
    if (NOISE * duals < slack && slack < INF) atomicAdd(&octaves[__double_as_longlong(slack) >> 52], 1);
  };
  for (int at = threadIdx.x; at < N_OCTAVES; at += blockDim.x) octaves[at] = 0;
  __syncthreads();  // the counts are zero
  for (int j = threadIdx.x; j < p.cols; j += blockDim.x) count(p.col_miss[j] - p.v[j], fabs(p.v[j]));
  for (int i = threadIdx.x; i < p.rows; i += blockDim.x) count(p.row_miss[i] - p.u[i], fabs(p.u[i]));
#pragma unroll 4
  for (int at = threadIdx.x; at < p.rows * p.cols; at += blockDim.x) {
    const int i = at / p.cols, j = at % p.cols;
    count(p.cost(i, j) - p.u[i] - p.v[j], fabs(p.u[i]) + fabs(p.v[j]));
  }
  __syncthreads();  // the counts are complete
  if (threadIdx.x == 0) {
    int below = 0, exponent = 0;
    while (exponent < N_OCTAVES && (below += octaves[exponent]) < wanted) exponent++;
    progress.reach = exponent < N_OCTAVES ? ldexp(1.0, exponent - 1022) : INF;
    progress.n_positive = below;
  }
  __syncthreads();  // the reach is known
}

// A warp lists a node's edges. A row's first edge is that of the best assignment.
__device__ void build(const Problem &p, const int *best, const Graph &g, double reach) {
  const int lane = threadIdx.x % 32;
  for (int j = threadIdx.x; j < p.cols; j += blockDim.x) g.hub_slack[j] = fmax(p.col_miss[j] - p.v[j], 0.0);
  for (int i = threadIdx.x / 32; i < p.rows; i += blockDim.x / 32) {
    const int own = best[i];
    const double u = p.u[i], miss_slack = p.row_miss[i] - u;
    int end = g.append(g.first(i), lane == 0, own >= 0 ? own : p.cols + i, 0);
    for (int j = lane; j - lane < p.cols; j += 32) {
      const double slack = j < p.cols ? p.cost(i, j) - u - p.v[j] : INF;
      end = g.append(end, slack < reach && j != own, j, slack);
    }
    end = g.append(end, lane == 0 && miss_slack < reach && own >= 0, p.cols + i, miss_slack);
    if (lane == 0) g.last[i] = end, g.hub_slack[p.cols + i] = miss_slack < reach && end > g.first(i) + 1 ? 0 : INF;
  }
  __syncthreads();  // the hub's slacks are known
  if (threadIdx.x < 32) {
    int end = g.first(p.rows);
    for (int j = lane; j - lane < p.cols + p.rows; j += 32) {
      const double slack = j < p.cols + p.rows ? g.hub_slack[j] : INF;
      end = g.append(end, slack < reach, j, slack);
    }
    if (lane == 0) g.last[p.rows] = end;
  }
  __syncthreads();  // the graph is complete
}
