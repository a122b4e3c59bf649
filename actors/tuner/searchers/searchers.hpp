#pragma once

#include <memory>

#include "troupe/searcher.hpp"

namespace troupe {

/// The first point of a shifted Sobol sequence that can be admitted, from the trial's number on.
std::optional<Position> sobol_point(const Search& search);

// Both begin with `startup` such points.
std::unique_ptr<Searcher> make_tpe(std::size_t startup);
std::unique_ptr<Searcher> make_gp_searcher(std::size_t startup);

}  // namespace troupe
