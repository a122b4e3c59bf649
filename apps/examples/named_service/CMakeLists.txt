cmake_minimum_required(VERSION 3.25)
project(named_service CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(named_service named_service.cpp named_service.proto)
troupe_add_program(submit_score submit_score.cpp named_service.proto)
