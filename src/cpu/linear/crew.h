// Sharing a chain of layers among workers. The rows go through the whole chain in *groups*, so that what lies between
// two layers stays in cache. Each worker takes groups of its own if there are enough to go round. Otherwise all work on
// one group together, step by step.
#pragma once

#include "core/parallel.h"
#include "core/scratch.h"

namespace tilewright::detail {

/// The workers on one group. Each worker's scratch starts with its own buffers, and the group's follow the first's.
struct Crew {
  /// Calls task(index, the worker's own buffers) for each index below `tasks`, and waits for them.
  template <class Task>
  void each(Index tasks, const Task& task) const {
    for_each_task(threads, workers, tasks, [&](Index index, int worker) { task(index, scratch.of(first + worker)); });
  }

  /// Calls task(rows) for stretches that make up `rows`, each worth `work` vector operations a row.
  template <class Task>
  void each_stretch(Index rows, Index work, const Task& task) const {
    constexpr Index band = 16;
    const Index size = even_piece(rows, std::max(ceil_div(rows, workers), 2000 / work), band);
    if (workers == 1) return task(Range{0, rows});
    each(ceil_div(rows, size), [&](Index index, std::byte*) { task(piece_of({0, rows}, size, index)); });
  }

  const Threads& threads;
  const Scratch& scratch;
  int first;
  int workers;
};

/// Calls body(crew, range) for groups of at most `most` that make up `units`.
template <class Body>
void for_each_group(const Threads& threads, const Scratch& scratch, Index units, Index least, Index most, bool together,
                    const Body& body) {
  const int workers = scratch.workers;
  const Index groups = round_up(ceil_div(units, most), workers);
  // A group's size is at most one more than another's, so the slowest worker has about this many units.
  const Index longest = ceil_div(units, workers);
  if (together || (workers > 1 && (units < groups * least || longest * workers * 7 > units * 8))) {
    const Index size = even_piece(units, most);
    for (Index group = 0; group * size < units; ++group) {
      body(Crew{threads, scratch, 0, workers}, piece_of({0, units}, size, group));
    }
    return;
  }
  const Index size = units / groups;
  const Index larger = units % groups;
  // The larger groups are dealt out in turn to the workers' stretches of the queue.
  const Index each = groups / workers;
  for_each_task(threads, workers, groups, [&](Index task, int worker) {
    const Quotient at = divide(task, each);
    const Index larger_here = larger / workers + (at.whole < larger % workers ? 1 : 0);
    const Index larger_before = at.whole * (larger / workers) + std::min(at.whole, larger % workers);
    const Index begin = task * size + larger_before + std::min(at.rest, larger_here);
    body(Crew{threads, scratch, worker, 1}, Range{begin, begin + size + (at.rest < larger_here ? 1 : 0)});
  });
}

}  // namespace tilewright::detail
