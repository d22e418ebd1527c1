// Each node gets a stage, as late as its users allow, and every edge that cannot be fused crosses into an earlier one.
// Connected nodes of one stage can then be joined without making a cycle. With a matmul that fuses with nothing:
//
//     a = exp(x)       stage 2
//     b = matmul(a)    stage 1
//     c = a + b        stage 0
//     d = tanh(c)      stage 0
//
// The edge from a to c could fuse, but a kernel that held both would feed the matmul and wait for it too. The stages
// keep them apart, and give the clusters {a}, {b} and {c, d}. Only {c, d} uses b, so it may then become b's epilogue.
#include "optim/fusion/clusters.hpp"

#include "ops/build.hpp"

namespace tenon {
namespace {

class Clusters {
 public:
  Clusters(const SortedGraph& graph, const Clustering& clustering)
      : outputs_(graph.outputs), clustering_(clustering), order_(graph.order), facts_(order_.size()) {
    for (std::size_t i = 0; i < order_.size(); ++i) position_[*order_[i]] = facts_[i].parent = i;
    join_stages();
    if (clustering.eager) pull_forward();
    find_escapes();
    if (clustering.is_epilogue_of) join_producers();
    for (std::size_t i = 0; i < order_.size(); ++i) facts_[root_of(i)].members.push_back(i);
  }

  // Depth first, so that values are used soon after they are computed.
  Vars rebuilt() {
    struct Visit {
      Cluster cluster;
      std::size_t next = 0;
    };
    std::vector<Visit> path;
    const auto enter = [&](const Var& value) {
      if (path.size() > order_.size()) fail<Error>("fusion made a cycle, which is a bug in Tenon");
      if (!is_set(new_value_[value])) path.push_back({cluster_at(root_of(index_of(value)))});
    };
    for (const Var& output : outputs_)
      for (enter(output); !path.empty();) {
        if (Visit& visit = path.back(); visit.next < visit.cluster.inputs.size()) {
          enter(Var(visit.cluster.inputs[visit.next++]));
        } else {
          make(visit.cluster);
          path.pop_back();
        }
      }
    return renamed(outputs_);
  }

 private:
  struct Facts {
    std::size_t parent = 0;  // Towards the root, which stands for the cluster.
    std::size_t stage = 0;   // Counted back from the outputs.
    std::optional<std::size_t> using_root;
    bool is_shared = false;  // It is an output, or several clusters use it.
    // Of a root:
    std::vector<std::size_t> members;
    const Node* producer = nullptr;
  };

  std::size_t index_of(const Var& value) { return position_[*node_of(value)]; }
  std::size_t root_of(std::size_t i) {
    while (facts_[i].parent != i) i = facts_[i].parent = facts_[facts_[i].parent].parent;
    return i;
  }

  void join_stages() {
    for (std::size_t i = order_.size(); i-- > 0;)
      for (const Var& operand : order_[i]->operands) {
        std::size_t& stage = facts_[index_of(operand)].stage;
        stage = std::max(stage, facts_[i].stage + (clustering_.fuses(*order_[i], *node_of(operand)) ? 0 : 1));
      }
    for (std::size_t i = 0; i < order_.size(); ++i)
      for (const Var& operand : order_[i]->operands)
        if (const std::size_t other = index_of(operand); facts_[other].stage == facts_[i].stage)
          facts_[root_of(i)].parent = root_of(other);
  }

  // A cluster joins the latest one that it waits for, if that is the only one of its stage and every edge from it
  // fuses. It need not wait for a leaf or a view as such, but it must for one that is in a cluster, since the rest of
  // that cluster may wait for anything.
  void pull_forward() {
    std::vector<std::vector<std::size_t>> clusters(order_.size());
    for (std::size_t i = 0; i < order_.size(); ++i) clusters[root_of(i)].push_back(i);
    std::erase_if(clusters, [](const auto& members) { return members.size() < 2; });
    std::ranges::stable_sort(clusters, std::greater(), [&](const auto& members) { return facts_[members[0]].stage; });
    std::vector<bool> is_alone(order_.size(), true), stays_alone(order_.size(), false);
    for (const std::vector<std::size_t>& members : clusters)
      for (const std::size_t i : members) is_alone[i] = false;
    for (const std::vector<std::size_t>& members : clusters) {
      const std::size_t own = root_of(members[0]);
      std::optional<std::size_t> latest;
      std::vector<std::size_t> passed_views;
      bool can_join = false;
      for (const std::size_t i : members)
        for (const Var& operand : order_[i]->operands) {
          const bool fuses = clustering_.fuses(*order_[i], *node_of(operand));
          Var source = operand;
          for (; !fuses && op_of(source).traits().view && is_alone[index_of(source)]; source = operands_of(source)[0])
            passed_views.push_back(index_of(source));
          const std::size_t other = root_of(index_of(source));
          if (other == own || is_number(source) || (operands_of(source).empty() && is_alone[other])) continue;
          if (!latest || facts_[other].stage < facts_[*latest].stage) {
            latest = other;
            can_join = fuses;
          } else if (facts_[other].stage == facts_[*latest].stage) {
            can_join = can_join && fuses && other == latest;
          }
        }
      if (!latest || !can_join || stays_alone[*latest]) continue;
      facts_[own].parent = *latest;
      is_alone[*latest] = false;
      for (const std::size_t view : passed_views) stays_alone[view] = true;
    }
  }

  void find_escapes() {
    for (const Var& output : outputs_) facts_[index_of(output)].is_shared = true;
    for (std::size_t i = 0; i < order_.size(); ++i)
      for (const Var& operand : order_[i]->operands) {
        Facts& used = facts_[index_of(operand)];
        used.is_shared |= used.using_root.value_or(root_of(i)) != root_of(i);
        used.using_root = root_of(i);
      }
  }

  void join_producers() {
    for (std::size_t i = 0; i < order_.size(); ++i) {
      const std::size_t consumer = facts_[i].using_root.value_or(i);
      if (facts_[i].is_shared || facts_[consumer].producer != nullptr ||
          !clustering_.is_epilogue_of(*order_[consumer], *order_[i]))
        continue;
      facts_[consumer].producer = order_[i].get();
      facts_[i].parent = consumer;
    }
  }

  Cluster cluster_at(std::size_t root) {
    const Facts& facts = facts_[root];
    if (facts.members.size() == 1) return {{order_[root]}, nullptr, to_vars(order_[root]->operands), {}};
    Cluster cluster{{}, facts.producer, facts.producer != nullptr ? to_vars(facts.producer->operands) : Vars(), {}};
    ValueMap<bool> listed;
    for (const std::size_t i : facts.members) {
      const NodePtr& member = cluster.members.emplace_back(order_[i]);
      if (facts_[i].is_shared || facts_[i].using_root != root) cluster.escaping.push_back(output_of(member));
      if (member.get() == facts.producer) continue;
      for (const Var& operand : member->operands)
        if (root_of(index_of(operand)) != root && !is_number(operand) && !std::exchange(listed[operand], true))
          cluster.inputs.push_back(operand);
    }
    return cluster;
  }

  Vars renamed(const Vars& old_values) {
    Vars values = new_value_[old_values];
    for (std::size_t i = 0; i < values.size(); ++i) Access::name(values[i]) = Access::name(old_values[i]);
    return values;
  }

  void make(const Cluster& cluster) {
    Vars operands = renamed(cluster.inputs);
    const NodePtr& last = cluster.members.back();
    if (cluster.members.size() == 1) return new_value_.set(*last, remake_if_changed(last, std::move(operands)));
    const Site site(last->origin);
    const Vars made = clustering_.make(cluster, operands);
    new_value_.set(cluster.escaping, made.empty() ? substitute(cluster.escaping, cluster.inputs, operands) : made);
  }

  const Vars& outputs_;
  const Clustering& clustering_;
  const Nodes& order_;
  std::vector<Facts> facts_;
  ValueMap<std::size_t> position_;
  ValueMap<Var> new_value_;
};

}  // namespace

Body Cluster::body_over(const Vars& parameters, Remake remake) const {
  // A value that both the producer and another member read has a parameter for each.
  const std::size_t of_producer = producer != nullptr ? producer->operands.size() : 0;
  ValueMap<Var> inner;
  inner.set(part_of(inputs, of_producer), part_of(parameters, of_producer));
  for (const NodePtr& member : members) {
    Vars x = member.get() == producer ? part_of(parameters, 0, of_producer) : inner[member->operands];
    for (std::size_t i = 0; i < x.size(); ++i)
      if (!is_set(x[i])) x[i] = inner[member->operands[i]] = remake(node_of(member->operands[i]), {})[0];
    inner[*member] = remake(member, std::move(x))[0];
  }
  return {parameters, inner[escaping]};
}

Vars rebuild_clusters(const SortedGraph& graph, const Clustering& clustering) {
  return Clusters(graph, clustering).rebuilt();
}

}  // namespace tenon
