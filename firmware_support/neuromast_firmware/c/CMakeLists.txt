# In your project: add_subdirectory(c), then target_link_libraries(firmware PRIVATE neuromast).
cmake_minimum_required(VERSION 3.13)
project(neuromast C)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()

file(GLOB sources CONFIGURE_DEPENDS nm_*.c)
add_library(neuromast STATIC ${sources})
target_include_directories(neuromast PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_features(neuromast PUBLIC c_std_99)
if(CMAKE_C_COMPILER_ID MATCHES "GNU|Clang")
  # A square root is then one instruction, and a product and a sum may be one too.
  target_compile_options(neuromast PRIVATE -fno-math-errno -ffp-contract=fast
                                           -ffunction-sections -fdata-sections)
  # Where the processor has no such instruction, and in a debug build, sqrtf is still called.
  target_link_libraries(neuromast PUBLIC m)
endif()

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR AND NOT CMAKE_CROSSCOMPILING
   AND EXISTS ${PROJECT_SOURCE_DIR}/examples/locate.c)
  add_executable(locate examples/locate.c)
  target_link_libraries(locate PRIVATE neuromast)
endif()
