cmake_minimum_required(VERSION 3.25)
project(bowl CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(bowl bowl.cpp bowl.proto)
