cmake_minimum_required(VERSION 3.25)
project(cyclic CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(cyclic cyclic.cpp cyclic.proto)
