set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

set(names activity actors cluster context experiment jobs keeper parts pools python schedules schema sdk service state
          strategies tensorboard trials tuning wire)
list(TRANSFORM names APPEND .proto OUTPUT_VARIABLE protos)
list(TRANSFORM protos PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
list(TRANSFORM names PREPEND ${generated}/messages/ OUTPUT_VARIABLE stems)
list(TRANSFORM stems APPEND .pb.cc OUTPUT_VARIABLE sources)
list(TRANSFORM stems APPEND .pb.h OUTPUT_VARIABLE headers)

add_custom_command(
  OUTPUT ${sources} ${headers}
  COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated} ${protos}
  DEPENDS ${protos}
  COMMENT "Generating Protobuf messages")

add_library(troupe_messages STATIC ${sources} ${headers})
target_include_directories(troupe_messages SYSTEM PUBLIC ${generated})
target_link_libraries(troupe_messages PUBLIC protobuf::libprotobuf)
target_compile_options(troupe_messages PRIVATE -w)
target_precompile_headers(troupe_messages PRIVATE <google/protobuf/descriptor.h>
  <google/protobuf/extension_set.h> <google/protobuf/map_field_inl.h> <google/protobuf/wire_format.h>)
target_compile_options(troupe_messages PRIVATE ${TROUPE_LIGHT_OPTIMISATION})
