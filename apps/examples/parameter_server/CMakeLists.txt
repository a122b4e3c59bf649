cmake_minimum_required(VERSION 3.25)
project(parameter_server CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(parameter_server parameter_server.cpp parameter_server.proto driver.cpp)
