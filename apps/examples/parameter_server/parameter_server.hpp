#pragma once

#include <troupe/troupe.hpp>

#include "parameter_server.pb.h"

// A gradient names the version that it is for, so pushing it twice is harmless.
using Server = troupe::Interface<troupe::Repeatable<ps::Pull, ps::Weights>,
                                 troupe::Repeatable<ps::Gradient, ps::Weights>>;

void add_training(troupe::Registry& registry);
