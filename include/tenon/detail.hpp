// What the handles point to. Nothing in `detail`, here or elsewhere, is part of the API.
#pragma once

namespace tenon::detail {
struct Access;
struct Array;
class Compiled;
struct Node;
struct Terms;
}  // namespace tenon::detail
