# AddressSanitizer and UBSan everywhere, with clang. Sources also count coverage for libFuzzer.
# Only the arithmetic is optimised, which keeps the build short.
set(CMAKE_CXX_FLAGS_RELEASE "-O0 -gline-tables-only")
set(TROUPE_OPTIMISED troupe_base troupe_kernels troupe_searchers troupe_trainer troupe_tuner)
add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -w)
add_link_options(-fsanitize=address,undefined)

# Compiled in, since jobs and workers start from environments of their own. Reports go to files, or a
# process that is expected to die could hide one. Tests crash plugins on purpose, hence the signals.
set(options "log_path=${PROJECT_BINARY_DIR}/reports/report:allocator_may_return_null=1")
string(APPEND options ":handle_segv=0:print_stacktrace=1")
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/reports)
file(CONFIGURE OUTPUT sanitizer_options.cpp CONTENT [[
extern "C" const char* __asan_default_options() { return "${options}"; }
extern "C" const char* __ubsan_default_options() { return "${options}"; }
]])
set(TROUPE_PROGRAM_SOURCES ${PROJECT_BINARY_DIR}/sanitizer_options.cpp)
