// The Python module of the CPU library: native code that works on numpy arrays, not tensors.
#include "bind/module.h"

#include "bind/detection.h"
#include "cpu/isa.h"

namespace darknetpy::bind {

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("active_isa", [] { return int(cpu::active_isa()); });
  module.def("limit_isa", [](int widest) { cpu::limit_isa(cpu::Isa(std::max(widest, 0))); });
  bind_detection(module);
  bind_loader(module);
  bind_plan(module);
}

}  // namespace darknetpy::bind
