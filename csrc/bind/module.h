// What the files of the CPU library's Python module share.
#pragma once

#include <pybind11/pybind11.h>

namespace darknetpy::bind {

inline void require(bool condition, const char* message) {
  if (!condition) throw pybind11::value_error(message);
}

void bind_loader(pybind11::module_&);
void bind_plan(pybind11::module_&);

}  // namespace darknetpy::bind
