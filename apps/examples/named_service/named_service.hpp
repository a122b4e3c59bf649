#pragma once

#include <troupe/troupe.hpp>

#include "named_service.pb.h"

using Ranks = troupe::Interface<troupe::Repeatable<board::Score, board::Scores>>;
