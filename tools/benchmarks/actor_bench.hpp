#pragma once

#include <troupe/troupe.hpp>

#include "actor_bench.pb.h"

using Echoes = troupe::Interface<troupe::Repeatable<bench::Item, bench::Item>>;
using Callers = troupe::Interface<troupe::Once<bench::Calls, bench::Rate>>;

void add_scale_parts(troupe::Registry& registry);
