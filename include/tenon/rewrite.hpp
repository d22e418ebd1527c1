// All that it takes to write rules and passes of your own, and to compile with them.
#pragma once

#include <tenon/function.hpp>
#include <tenon/patterns.hpp>
