# cmake -S THIS_FOLDER -B build/firmware -DARTIFACT=build/NAME-cortex-m7 -DBOARD=mps2-an500
cmake_minimum_required(VERSION 3.16)

set(ARTIFACT "" CACHE PATH "The folder that `canc build` wrote, with the default prefix")
set(BOARD mps2-an500 CACHE STRING "mps2-an500 (Cortex-M7) or mps2-an386 (Cortex-M4)")
if(NOT EXISTS "${ARTIFACT}/src/detector.h")
  message(FATAL_ERROR "Set -DARTIFACT= to a folder from `canc build` that holds src/detector.h.")
endif()
if(BOARD STREQUAL mps2-an500)
  set(processor "-mcpu=cortex-m7 -mfpu=fpv5-d16")
elseif(BOARD STREQUAL mps2-an386)
  set(processor "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16")
else()
  message(FATAL_ERROR "Set -DBOARD= to mps2-an500 or mps2-an386.")
endif()

set(CMAKE_SYSTEM_NAME Generic)
set(CMAKE_C_COMPILER arm-none-eabi-gcc)
set(CMAKE_TRY_COMPILE_TARGET_TYPE STATIC_LIBRARY)
project(uart_firmware LANGUAGES C)
string(APPEND CMAKE_C_FLAGS " ${processor} -mthumb -mfloat-abi=hard -O2 -g")

add_subdirectory("${ARTIFACT}" detector)

add_executable(firmware main.c mps2.c)
set_target_properties(firmware PROPERTIES SUFFIX .elf C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(firmware PRIVATE -Wall -Wextra -Wconversion -Werror)
target_link_libraries(firmware PRIVATE canc::detector)
target_link_options(firmware PRIVATE
  -nostartfiles --specs=nano.specs -Wl,--gc-sections "-T${CMAKE_CURRENT_SOURCE_DIR}/mps2.ld")
