cmake_minimum_required(VERSION 3.25)
project(word_count CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(word_count word_count.cpp word_count.proto)
