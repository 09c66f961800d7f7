cmake_minimum_required(VERSION 3.18...4.1)
project(fastframes LANGUAGES CXX)

option(FASTFRAMES_WERROR "Treat compiler warnings as errors" OFF)
option(FASTFRAMES_SANITIZE "Build with ASan and UBSan" OFF)
option(FASTFRAMES_PUBLIC_API_ONLY "Build as for a CPython version that is not tested" OFF)

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

pybind11_add_module(
  _core
  csrc/allocations.cpp
  csrc/code_record.cpp
  csrc/collector.cpp
  csrc/exits.cpp
  csrc/frame.cpp
  csrc/import_slots.cpp
  csrc/labelling.cpp
  csrc/line_table.cpp
  csrc/module.cpp
  csrc/native_calls.cpp
  csrc/node_texts.cpp
  csrc/scopes.cpp
  csrc/selector.cpp
  csrc/source_lines.cpp
  csrc/stack.cpp
  csrc/stack_table.cpp
  csrc/text.cpp
  csrc/thread_view.cpp
  csrc/timeline.cpp
  csrc/walkers.cpp
  csrc/watched_frames.cpp
  csrc/wrapper.cpp)
target_compile_features(_core PRIVATE cxx_std_20)
target_link_libraries(_core PRIVATE ${CMAKE_DL_LIBS})

if(MSVC)
  target_compile_options(_core PRIVATE /W3 $<$<BOOL:${FASTFRAMES_WERROR}>:/WX>)
else()
  target_compile_options(_core PRIVATE -Wall -Wextra -Wshadow
                                       $<$<BOOL:${FASTFRAMES_WERROR}>:-Werror>)
  # A capture is a few tight loops and calls into CPython. These take about a tenth off it.
  # Labelling a node runs on cold caches, where unrolled loops only add misses.
  target_compile_options(_core PRIVATE $<$<PLATFORM_ID:Linux>:-fno-plt>)
  set_source_files_properties(csrc/stack.cpp csrc/stack_table.cpp PROPERTIES COMPILE_OPTIONS
                                                                             -funroll-loops)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # Or pybind11's bindings use up the budget, and one-line helpers on hot paths stay calls.
  target_link_options(_core PRIVATE --param=inline-unit-growth=200)
  target_compile_options(_core PRIVATE --param=inline-unit-growth=200)
endif()
if(FASTFRAMES_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_compile_options(_core PRIVATE ${sanitizers} -fno-omit-frame-pointer -O1)
  target_link_options(_core PRIVATE ${sanitizers})
endif()
if(FASTFRAMES_PUBLIC_API_ONLY)
  target_compile_definitions(_core PRIVATE FASTFRAMES_PUBLIC_API_ONLY)
endif()

install(TARGETS _core DESTINATION fastframes)
# Python runs the first when it starts, which is how `fastframes run` follows child processes.
install(FILES python/fastframes.pth python/_fastframes_startup.py DESTINATION .)
