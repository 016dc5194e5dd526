// Resizing, decoding, NMS, the heads' loss and mAP's matching on NumPy arrays. The references are in
// darknetpy/ops. It is a part of module.cpp, since each source with pybind11 slows the build.
#pragma once

#include <pybind11/stl.h>

#include <array>

#include "bind/module.h"
#include "cpu/match.h"
#include "cpu/threads.h"
#include "kernels.h"

namespace darknetpy::bind {
namespace {

// One call of a kernel, without the GIL and on so many threads.
class HostCall final : public Queue {
 public:
  explicit HostCall(int threads) : threads_(threads) {}

  void* stream() const override { return nullptr; }
  void* scratch(int64_t bytes) override { return scratch_.emplace_back(bytes).data(); }

 private:
  const cpu::OwnThreads threads_;
  std::vector<std::vector<char>> scratch_;
  const Unlocked unlocked_;
};

bool has_shape(const py::array& array, std::initializer_list<py::ssize_t> shape) {
  return std::equal(shape.begin(), shape.end(), array.shape(), array.shape() + array.ndim());
}

Array<float> resize_image(Array<uint8_t> image, int height, int width, std::array<int, 4> place,
                          int threads) {
  require(image.ndim() == 3 && image.size() > 0 && image.size() <= INT32_MAX,
          "expected an image as (height, width, channels)");
  const kernels::ImageShape from{int(image.shape(0)), int(image.shape(1)), int(image.shape(2))};
  const auto [left, top, across, down] = place;
  require(std::min({height, width, across, down}) > 0 && std::min(left, top) >= 0 &&
              across <= width - left && down <= height - top &&
              int64_t{height} * width <= INT32_MAX / from.channels,
          "the image does not fit its place");
  Array<float> resized({height, width, from.channels});
  float* target = resized.mutable_data();
  {
    HostCall call(threads);
    kernels::resize_image(call, image.data(), from, {left, top, across, down}, target,
                          {height, width, from.channels});
  }
  return resized;
}

// A head's input, (images, height, width, anchors, values), with all that describes the head.
struct HeadInput {
  HeadSetup setup;
  py::ssize_t images, classes = 0;

  HeadInput(const Array<float>& raw, const Array<float>& anchor_sizes, const Array<int32_t>& mask,
            int kind, std::vector<float> options) {
    require(raw.ndim() == 5 && anchor_sizes.ndim() == 2 && anchor_sizes.shape(0) > 0 &&
                anchor_sizes.shape(1) == 2 && has_shape(mask, {raw.shape(3)}),
            "expected predictions by cell and anchor, and the anchors that they use");
    require(raw.shape(1) * raw.shape(2) * raw.shape(3) <= INT32_MAX &&
                std::max(raw.shape(4), anchor_sizes.shape(0)) <= INT32_MAX / 2,
            "the head is too large");
    const auto side = [&](int axis) { return int(raw.shape(axis)); };
    images = raw.shape(0);
    setup = {HeadKind(kind),
             {side(2), side(1), side(3), side(4), int(anchor_sizes.shape(0)), anchor_sizes.data(),
              mask.data(), nullptr},
             std::move(options)};
    with_head(setup, [&](const auto& head) { classes = head.classes(); });
    require(classes > 0, "the head has no classes");
  }
};

Array<float> head_decode(Array<float> raw, Array<float> frames, Array<float> anchor_sizes,
                         Array<int32_t> mask, int kind, std::vector<float> options, float threshold,
                         int threads) {
  const HeadInput head(raw, anchor_sizes, mask, kind, std::move(options));
  require(has_shape(frames, {head.images, 4}), "expected a frame for each image");
  const py::ssize_t predictions = head.setup.grid.predictions();
  Array<float> rows({head.images, predictions, kRowHeader + head.classes});
  float* target = rows.mutable_data();
  {
    HostCall call(threads);
    kernels::head_decode(call, head.setup, head.images, raw.data(), frames.data(), threshold, target);
  }
  return rows;
}

// `head_decode` for some cells of one image. `raw` is (1, 1, cells, anchors, values), and `cells`
// has their numbers in a grid of `width` x `height`, counted row by row.
Array<float> head_decode_cells(Array<float> raw, Array<int32_t> cells, int width, int height,
                               std::array<float, 4> frame, Array<float> anchor_sizes,
                               Array<int32_t> mask, int kind, std::vector<float> options,
                               float threshold) {
  HeadInput input(raw, anchor_sizes, mask, kind, std::move(options));
  HeadGrid& grid = input.setup.grid;
  require(input.images == 1 && grid.height == 1 && has_shape(cells, {grid.width}) && width > 0 &&
              height > 0,
          "expected one row of cells, and a number for each");
  const py::ssize_t predictions = grid.predictions(), columns = kRowHeader + input.classes;
  grid.width = width, grid.height = height;
  Array<float> rows({predictions, columns});
  float* target = rows.mutable_data();
  const int32_t* numbers = cells.data();
  with_head(input.setup, [&](const auto& head) {
    for (py::ssize_t index = 0; index < predictions; ++index) {
      const int64_t own = int64_t{numbers[index / grid.anchors]} * grid.anchors + index % grid.anchors;
      head.decode(raw.data() + index * grid.values, cell_of(grid, own), frame.data(), threshold,
                  target + index * columns);
    }
  });
  return rows;
}

Array<float> head_statistics(Array<float> raw, Array<float> truths, Array<float> anchor_sizes,
                             Array<int32_t> mask, Array<float> class_weights, int kind,
                             std::vector<float> options, int threads) {
  HeadInput head(raw, anchor_sizes, mask, kind, std::move(options));
  require(has_shape(class_weights, {head.classes}), "expected a weight for each class");
  require(truths.ndim() == 3 && has_shape(truths, {head.images, truths.shape(1), kTruthValues}) &&
              truths.shape(1) <= INT32_MAX / kTruthValues,
          "expected truths as (images, boxes, 5)");
  head.setup.grid.class_weights = class_weights.data();
  Array<float> delta(raw.size()), statistics(kHeadStatistics);
  float *unused = delta.mutable_data(), *target = statistics.mutable_data();
  const int capacity = int(truths.shape(1));
  {
    HostCall call(threads);
    kernels::head_loss(call, head.setup, head.images, raw.data(), truths.data(), capacity, unused,
                       target);
  }
  return statistics;
}

Array<float> nms(Array<float> rows, float limit, float exponent, int threads) {
  require(rows.ndim() == 3 && rows.shape(2) > kRowHeader && rows.shape(1) <= INT32_MAX,
          "expected rows as (images, predictions, 5 + classes)");
  const py::ssize_t images = rows.shape(0), predictions = rows.shape(1);
  const py::ssize_t classes = rows.shape(2) - kRowHeader;
  Array<float> kept({images, predictions, classes});
  float* target = kept.mutable_data();
  {
    HostCall call(threads);
    kernels::nms(call, rows.data(), images, predictions, classes, limit, exponent, target);
  }
  return kept;
}

BoxRows rows_of(const Array<float>& rows) {
  require(rows.ndim() == 2 && rows.shape(1) == kTruthValues && rows.shape(0) < kMaxCoordinate,
          "expected rows of x, y, w, h, class");
  return {rows.data(), int(rows.shape(0))};
}

py::tuple match_truths(Array<float> detections, Array<float> truths, float limit) {
  const BoxRows found = rows_of(detections);
  Array<int32_t> indices(found.count);
  Array<float> overlaps(found.count);
  cpu::match_truths(found, rows_of(truths), limit, indices.mutable_data(), overlaps.mutable_data());
  return py::make_tuple(indices, overlaps);
}

void bind_detection(py::module_& module) {
  module.def("match_truths", &match_truths);
  module.def("resize_image", &resize_image);
  module.def("head_decode", &head_decode);
  module.def("head_decode_cells", &head_decode_cells);
  module.def("head_statistics", &head_statistics);
  module.def("nms", &nms);
}

}  // namespace
}  // namespace darknetpy::bind
