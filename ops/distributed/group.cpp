#include "core/array.hpp"
#include "core/threads.hpp"
#include "ops/distributed/collectives.hpp"

namespace tenon::distributed {

int Group::rank() const { return communicator_ ? communicator_->rank() : 0; }
int Group::size() const { return communicator_ ? communicator_->size() : 1; }

Tensor Group::broadcast(const Tensor& tensor, int root) const {
  const Site site("Group::broadcast", Location{nullptr, 0});
  require_rank(root, *this);
  const Tensor values = copy_on(Device::cpu(), tensor);
  if (communicator_)
    communicator_->exchange({.signature = signature_of(values.shape()), .root = root, .pattern = Pattern::broadcast},
                            values, values);
  return values.to(tensor.device());
}

void Group::barrier() const {
  if (!communicator_) return;
  const Tensor nothing = Tensor::zeros({0}, u8);
  communicator_->exchange({.pattern = Pattern::max}, nothing, nothing);
}

void Group::abandon(std::string_view message) const noexcept {
  if (communicator_) communicator_->abandon(message);
}

Group group_over(std::unique_ptr<Transport> transport) {
  Group group;
  if (transport->size() > 1) GroupAccess::communicator(group) = std::make_shared<Communicator>(std::move(transport));
  return group;
}

void use_cores(int count) { set_default_threads(count); }

std::optional<std::string> leave(const Group& group) {
  const auto& communicator = GroupAccess::communicator(group);
  return communicator ? communicator->leave() : std::nullopt;
}

}  // namespace tenon::distributed
