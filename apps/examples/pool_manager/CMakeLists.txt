cmake_minimum_required(VERSION 3.25)
project(prefixed CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(prefixed prefixed.cpp prefixed.proto)
