// What the files of the CPU library's Python module share.
#pragma once

#include <pybind11/numpy.h>

#include <thread>

namespace darknetpy::bind {

namespace py = pybind11;

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
template <class T>
using Target = py::array_t<T, py::array::c_style>;  // never a converted copy

constexpr int kMaxCoordinate = 1 << 28;

// Gives up the interpreter lock while it lives. Unlike py::gil_scoped_release, it does not abort
// the process if Python ends while a daemon thread is here.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  ~Unlocked() { lock(); }
  Unlocked(const Unlocked&) = delete;

  template <class Body>
  void with_lock(const Body& body) {
    lock();
    try {
      body();
    } catch (const std::exception&) {
      PyEval_SaveThread();
      throw;
    }
    PyEval_SaveThread();
  }

 private:
  void lock() {
    try {
      PyEval_RestoreThread(state_);
    } catch (...) {  // Python is ending this thread, which from 3.14 on it would park too.
      for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  }

  PyThreadState* const state_;
};

inline void require(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

void bind_loader(py::module_&);
void bind_plan(py::module_&);

}  // namespace darknetpy::bind
