#include "troupe/troupe.hpp"

int main(int argc, char** argv) { troupe::run_node(argc, argv); }
