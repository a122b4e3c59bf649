cmake_minimum_required(VERSION 3.25)
project(all_reduce CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(all_reduce all_reduce.cpp all_reduce.proto)
