#include "autodiff/sparsity/sets.hpp"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "core/memory.hpp"

namespace tenon::sparsity {
namespace {

constexpr std::size_t most_sets = std::numeric_limits<SetId>::max();
// Its row, its column, its value, and the place in the products that it is read from.
constexpr std::size_t bytes_for_an_entry = 32;

std::size_t room_for(std::size_t item_bytes) { return static_cast<std::size_t>(memory_limit()) / item_bytes; }

}  // namespace

void require_room(std::size_t count, std::size_t item_bytes) {
  if (count > room_for(item_bytes))
    fail<LimitError>(
        "the graph is too large or too dense for the memory limit of {} bytes: finding its pattern takes {}",
        memory_limit(), count * item_bytes);
}

Sets::Sets(std::size_t variables) : first_union_(only(variables)) {
  if (variables >= most_sets / 2) fail<LimitError>("{} variables are too many for a pattern", variables);
  require_room(variables, sizeof(SetId));
}

SetId Sets::new_union(SetId a, SetId b) {
  if (unions_.size() == unions_.capacity()) {
    const std::size_t wanted = unions_.size() + unions_.size() / 2 + 16;
    require_room(wanted, sizeof(unions_[0]));
    if (first_union_ + wanted > most_sets) fail<LimitError>("the graph is too large or too dense to find its pattern");
    unions_.reserve(wanted);
  }
  unions_.push_back({a, b});
  return static_cast<SetId>(first_union_ + unions_.size() - 1);
}

void Sets::attribute_to(const Node& node) {
  if (!authors_.empty() && authors_.back().first_union == unions_.size()) authors_.pop_back();
  authors_.push_back({unions_.size(), &node});
}

// A part's lowest and highest members are new if they lie outside the other part's range, and so are all its members if
// the ranges do not meet.
std::vector<Index> Sets::least_sizes() const {
  const std::size_t count = first_union_ + unions_.size();
  std::vector<Index> least(count, 1);
  std::vector<SetId> lowest(count);
  std::iota(lowest.begin(), lowest.end(), 0);
  std::vector<SetId> highest = lowest;
  least[zero] = least[fixed] = 0;
  for (SetId set = first_union_; set < count; ++set) {
    auto [a, b] = parts(set);
    if (b >= set || least[b] == 0) b = a;
    if (least[a] < least[b]) std::swap(a, b);
    if (least[b] == 0) b = a;
    const bool are_apart = highest[a] < lowest[b] || highest[b] < lowest[a];
    least[set] = least[a] + (are_apart ? least[b] : Index{lowest[b] < lowest[a]} + Index{highest[b] > highest[a]});
    lowest[set] = std::min(lowest[a], lowest[b]);
    highest[set] = std::max(highest[a], highest[b]);
  }
  return least;
}

// A walk can be far longer than its list. Each step of a long simulation may depend on the same two parameters, through
// all the steps before it. So rows are listed in the order in which they were made, and wasted steps are saved up. Once
// they pay for it, the junctions, at which a walk ran into earlier ones, are listed too. Later walks stop there.
class Sets::Listing {
 public:
  explicit Listing(const Sets& sets) : sets_(sets), last_walk_(sets.first_union_ + sets.unions_.size()) {}

  // In no order.
  std::vector<Index> members_of(SetId row) {
    Walked found = walk(row);
    if (const std::size_t fair_steps = 4 * found.members.size() + 32; found.steps > fair_steps) {
      wasted_steps_ += found.steps - fair_steps;
      if (wasted_steps_ >= found.junctions.size() * found.steps) add_shortcuts(found.junctions);
    }
    return std::move(found.members);
  }

  [[noreturn]] void refuse(SetId longest_row, std::size_t least_entries) {
    has_shortcut_.assign(has_shortcut_.size(), false);
    const std::size_t length = walk(longest_row).members.size();
    fail<LimitError>(
        "the pattern is too dense for the memory limit of {} bytes: it has at least {} entries, of {} bytes each, and "
        "{} in one row{}",
        memory_limit(), least_entries, bytes_for_an_entry, length, main_author());
  }

 private:
  struct Walked {
    std::vector<Index> members;
    std::vector<SetId> junctions;
    std::size_t steps = 0;
  };

  void add_shortcuts(const std::vector<SetId>& junctions) {
    for (const SetId junction : junctions) {
      Walked found = walk(junction);
      wasted_steps_ -= std::min(wasted_steps_, found.steps);
      kept_members_ += found.members.size();
      require_room(kept_members_, sizeof(Index));
      shortcuts_[junction] = std::move(found.members);
      has_shortcut_[junction] = true;
    }
  }

  // First over the sets that are new, which finds all the junctions, and then on from those.
  Walked walk(SetId start) {
    ++walks_;
    Walked found;
    to_visit_ = {start};
    visit_all(found, true);
    for (const SetId junction : found.junctions) visit_parts_of(junction);
    visit_all(found, false);
    return found;
  }

  void visit_all(Walked& found, bool stops_at_junctions) {
    for (; !to_visit_.empty(); ++found.steps) {
      const SetId set = to_visit_.back();
      to_visit_.pop_back();
      const std::uint32_t last_walk = std::exchange(last_walk_[set], walks_);
      if (set <= fixed || last_walk == walks_) continue;
      if (!sets_.is_union(set)) {
        found.members.push_back(set - only(0));
      } else if (has_shortcut_[set]) {
        for (const Index member : shortcuts_[set]) to_visit_.push_back(only(member));
      } else if (last_walk != 0 && stops_at_junctions) {
        found.junctions.push_back(set);
      } else {
        visit_parts_of(set);
      }
    }
  }

  void visit_parts_of(SetId set) {
    for (const SetId part : sets_.parts(set)) to_visit_.push_back(part);
  }

  // Of the unions on the last walk.
  std::string main_author() const {
    std::unordered_map<const Node*, std::size_t> counts;
    const Node* busiest = nullptr;
    std::size_t end = sets_.unions_.size();
    for (auto author = sets_.authors_.rbegin(); author != sets_.authors_.rend(); end = author++->first_union) {
      for (std::size_t i = author->first_union; i < end; ++i)
        if (last_walk_[sets_.first_union_ + i] == walks_) ++counts[author->node];
      if (counts[author->node] > counts[busiest]) busiest = author->node;
    }
    if (busiest == nullptr || busiest->origin.function == nullptr) return {};
    return fmt::format(". Most of those meet in the {} at {}", busiest->origin.function, source_of(busiest->origin));
  }

  const Sets& sets_;
  std::vector<std::uint32_t> last_walk_;  // The number of the last walk that met each set, from 1.
  std::uint32_t walks_ = 0;
  std::vector<SetId> to_visit_;
  std::vector<bool> has_shortcut_ = std::vector<bool>(last_walk_.size());
  std::unordered_map<SetId, std::vector<Index>> shortcuts_;
  std::size_t wasted_steps_ = 0, kept_members_ = 0;
};

Pattern Sets::listed(std::span<const SetId> rows) const {
  const std::size_t width = first_union_ - only(0), most_entries = room_for(bytes_for_an_entry);
  Listing listing(*this);
  // Most patterns that are too dense are refused here, before they have taken the time and the memory.
  if (rows.size() * width > most_entries) {
    const std::vector<Index> least = least_sizes();
    std::size_t entries = 0;
    for (const SetId row : rows) entries += least[row];
    if (entries > most_entries)
      listing.refuse(std::ranges::max(rows, {}, [&](SetId row) { return least[row]; }), entries);
  }

  std::vector<std::size_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t row) { return rows[row]; });
  std::vector<std::vector<Index>> members(rows.size());
  std::size_t entries = 0, longest = order.empty() ? 0 : order[0];
  for (const std::size_t row : order) {
    members[row] = listing.members_of(rows[row]);
    entries += members[row].size();
    if (members[row].size() > members[longest].size()) longest = row;
    if (entries > most_entries) listing.refuse(rows[longest], entries);
  }

  Pattern pattern{width};
  pattern.columns.reserve(entries);
  for (std::vector<Index>& row : members) {
    std::ranges::sort(row);
    pattern.columns.insert(pattern.columns.end(), row.begin(), row.end());
    pattern.end_row();
  }
  return pattern;
}

}  // namespace tenon::sparsity
