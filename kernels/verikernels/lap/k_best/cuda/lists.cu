// Prices the entries that search.cu has found, and sorts them by the tie rule, as cpu/solve.py does.
//
// A thread owns one entry of one problem, except in `write_lists`, where it owns one row of an entry.
#include "workspace.cuh"

struct Unsorted {
  Lines<int> assignment;
  Lines<double> objective, missed;
  Lines<unsigned> taken;
  Lines<int> orders;  // two of them, between which the merges go back and forth
};

// A sum that keeps what rounding loses (Knuth's two-sum).
struct Sum {
  double total = 0, lost = 0;

  PORTABLE void add(double term) {
    const double rounded = total + term, part = rounded - total;
    lost += (total - (rounded - part)) + (term - part), total = rounded;
  }
};

PORTABLE int64 thread_number() { return int64(blockIdx.x) * blockDim.x + threadIdx.x; }

__global__ void price_entries(const Padded padded, const Lists lists, const Lines<int> best, const SearchWorkspace w,
                              const Unsorted out, int64 count) {
  const int64 at = thread_number() / lists.objective.length, entry = thread_number() % lists.objective.length;
  if (at >= count || entry >= *lists.n_found(at)) return;
  const Problem p(padded, lists, at);
  const ColumnSet taken(out.taken(at) + entry * (out.taken.length / p.k), p.cols);
  Sum matched, missed;
  for (int i = 0; i < p.rows; i++) {
    const int place = w.place_of(at)[i];
    int j = place == FIXED ? best(at)[i] : w.column(at)[w.edge(at)[entry * p.height + place]];
    if (j >= p.cols) j = -1;
    out.assignment(at)[entry * p.height + i] = j;
    if (j >= 0) matched.add(p.cost(i, j)), taken.add(j);
    else missed.add(p.row_miss[i]);
  }
  for (int j = 0; j < p.cols; j++)
    if (p.col_miss[j] != 0 && !taken.has(j)) missed.add(p.col_miss[j]);
  out.objective(at)[entry] = matched.total + matched.lost, out.missed(at)[entry] = missed.total + missed.lost;
  out.orders(at)[entry] = entry;
}

// Merges sorted runs of 2^pass entries in pairs. An entry finds its new position by bisection of the other run.
__global__ void merge_runs(const Padded padded, const Lists lists, const Unsorted in, int64 count, int pass) {
  const int64 at = thread_number() / lists.objective.length;
  const int position = thread_number() % lists.objective.length;
  if (at >= count || position >= *lists.n_found(at)) return;
  const Problem p(padded, lists, at);
  const double *objective = in.objective(at), *missed = in.missed(at);
  const auto precedes = [&](int64 a, int64 b) {
    const double total_a = objective[a] + missed[a], total_b = objective[b] + missed[b];
    if (total_a != total_b) return total_a < total_b;
    if (objective[a] != objective[b]) return objective[a] < objective[b];
    const int *of_a = in.assignment(at) + a * p.height, *of_b = in.assignment(at) + b * p.height;
    for (int i = 0; i < p.rows; i++)
      if (of_a[i] != of_b[i]) return of_a[i] < of_b[i];
    return false;
  };
  const int *order = in.orders(at) + pass % 2 * p.k, own = order[position];
  const int width = 1 << pass, own_run = position & -width, other_run = own_run ^ width;
  int low = other_run, high = min(other_run + width, int(*lists.n_found(at)));
  while (low < high) {
    const int middle = (low + high) / 2;
    if (precedes(order[middle], own)) low = middle + 1;
    else high = middle;
  }
  in.orders(at)[(1 - pass % 2) * p.k + min(own_run, other_run) + (position - own_run) + (low - other_run)] = own;
}

__global__ void write_lists(const Padded padded, const Lists lists, const Unsorted in, int64 count, int n_passes) {
  const int64 k = lists.objective.length, height = padded.row_miss.length;
  const int64 at = thread_number() / (k * height);
  const int64 position = thread_number() / height % k, i = thread_number() % height;
  if (at >= count || position >= *lists.n_found(at)) return;
  const int64 entry = in.orders(at)[n_passes % 2 * k + position];
  if (i < padded.sizes(at)[0]) lists.assignment(at)[position * height + i] = in.assignment(at)[entry * height + i];
  if (i == 0)
    lists.objective(at)[position] = in.objective(at)[entry], lists.missed(at)[position] = in.missed(at)[entry];
}
