cmake_minimum_required(VERSION 3.25)
project(actor_learner CXX)

find_package(troupe REQUIRED)
troupe_add_plugin(actor_learner actor_learner.cpp actor_learner.proto)
