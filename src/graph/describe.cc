// A network's steps as a table.
#include <algorithm>
#include <iomanip>
#include <numeric>
#include <utility>

#include "core/check.h"
#include "tilewright/network.h"

namespace tilewright {
namespace {

using namespace detail;
using Row = std::vector<std::string>;

std::string decimal(double value) { return join(std::fixed, std::setprecision(2), value); }
std::string megabytes(std::size_t bytes) { return decimal(static_cast<double>(bytes) / 1e6); }

/// The columns in `numbers` are set to the right.
std::string table_of(const std::vector<Row>& rows, Range numbers) {
  std::vector<std::size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      const std::string gap(widths[column] - row[column].size(), ' ');
      const bool is_number = std::cmp_greater_equal(column, numbers.begin) && std::cmp_less(column, numbers.end);
      text += (is_number ? gap + row[column] : row[column] + gap) + "  ";
    }
    text.erase(text.find_last_not_of(' ') + 1).push_back('\n');
  }
  return text;
}

}  // namespace

std::string Network::describe(std::span<const double> seconds) const {
  const std::vector<NetworkStep> all = steps();
  require(seconds.empty() || seconds.size() == all.size(), "network: it has ", all.size(), " steps, got ",
          seconds.size(), " times");
  std::vector<Row> rows{
      {"node", "operation", "algorithm", "result", seconds.empty() ? "" : "ms", "MB moved", "MB packed", "fused"}};
  for (std::size_t index = 0; index < all.size(); ++index) {
    const NetworkStep& step = all[index];
    std::string fused;
    for (const std::string& part : step.fused) fused += (fused.empty() ? "" : ", ") + part;
    rows.push_back({step.name, step.operation, step.algorithm, to_string(step.shape),
                    seconds.empty() ? "" : decimal(seconds[index] * 1e3), megabytes(step.bytes),
                    step.packed_bytes > 0 ? megabytes(step.packed_bytes) : "", fused});
  }
  const double total = std::accumulate(seconds.begin(), seconds.end(), 0.0);
  return join(table_of(rows, {4, 7}), all.size(), all.size() == 1 ? " step" : " steps",
              seconds.empty() ? "" : " in " + decimal(total * 1e3) + " ms", "; an arena of ",
              megabytes(workspace().most), " MB for at most ", megabytes(live_bytes()), " MB of values at once; ",
              megabytes(packed_bytes()), " MB of packed weights");
}

}  // namespace tilewright
