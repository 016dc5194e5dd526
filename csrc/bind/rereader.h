// Reads again the JPEG files that have passed their checks but are not cached. It is native because
// the same few lines of Python would hold the interpreter lock for 3% of the loader's time.
// The references are in darknetpy/data/prefetch.py and augment/sources.py. It is a part of loader.cpp.
#pragma once

#include <fcntl.h>
#include <sys/uio.h>

#include <optional>

#include "bind/loader.h"

namespace darknetpy::bind {

inline uint32_t adler32(const uint8_t* bytes, size_t count) {
  constexpr size_t kModulus = 65521, kBlock = 1 << 20;  // so that neither sum overflows
  uint64_t low = 1, high = 0;
  for (size_t begin = 0; begin < count; begin += kBlock, low %= kModulus, high %= kModulus) {
    for (size_t i = begin; i < std::min(count, begin + kBlock); ++i) high += low += bytes[i];
  }
  return uint32_t(high << 16 | low);
}

inline py::object read_unchanged(const char* path, py::ssize_t length, uint32_t checksum) {
  Target<uint8_t> content(length);
  uint8_t *const bytes = content.mutable_data(), beyond;
  bool same = false;
  {
    const Unlocked unlocked;
    if (const int file = open(path, O_RDONLY | O_CLOEXEC); file >= 0) {
      const iovec parts[] = {{bytes, size_t(length)}, {&beyond, 1}};
      same = readv(file, parts, 2) == length && adler32(bytes, length) == checksum;
      close(file);
    }
  }
  return same ? py::object(content) : py::none();
}

class Rereader {
 public:
  // A CheckedFile or None for each image, the file that each thread is reading, and cv2.imdecode.
  using Parts = std::tuple<py::list, py::dict, py::function>;

  Rereader() = default;
  explicit Rereader(Parts parts) { std::tie(files_, being_read_, decode_) = parts; }

  // Returns an image's pixels and their mean, or nothing if it needs Python's checks.
  std::optional<std::pair<py::array, Fill>> read(size_t image) const {
    if (image >= files_.size() || files_[image].is_none()) return {};
    const py::tuple file = files_[image];  // path, length, checksum, flags, mean
    const py::bytes path = file[0];
    const py::int_ thread(PyThread_get_thread_ident());
    being_read_[thread] = path;
    const py::object content =
        read_unchanged(PyBytes_AS_STRING(path.ptr()), py::int_(file[1]), py::int_(file[2]));
    PyDict_DelItem(being_read_.ptr(), thread.ptr());
    if (content.is_none()) return {};
    const auto decoded = py::reinterpret_steal<py::object>(
        PyObject_CallFunctionObjArgs(decode_.ptr(), content.ptr(), file[3].ptr(), nullptr));
    if (!decoded || decoded.is_none()) return PyErr_Clear(), std::nullopt;  // Python will say why
    py::array pixels = decoded;
    if (pixels.ndim() == 2) pixels = pixels.reshape({pixels.shape(0), pixels.shape(1), py::ssize_t{1}});
    const py::tuple mean = file[4];
    Fill fill;
    for (size_t i = 0; i < fill.size(); ++i) fill[i] = py::int_(mean[i]);
    return std::pair(pixels, fill);
  }

 private:
  py::list files_;
  py::dict being_read_;
  py::function decode_;
};

}  // namespace darknetpy::bind
