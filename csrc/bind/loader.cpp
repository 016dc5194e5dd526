// The training loader's functions. Their references are in darknetpy/ops/augment.py and data/augment.
#include "bind/loader.h"

#include <cstring>
#include <optional>

#include "bind/sample_queue.h"

namespace darknetpy::bind {
namespace {

using cpu::Truth;
using Four = std::array<int, 4>;

cpu::Rectangle rectangle(Four values) { return checked({values[0], values[1], values[2], values[3]}); }

std::vector<Truth> to_vector(const Array<float>& rows) {
  const Truth* const first = truths_of(rows);
  return {first, first + rows.shape(0)};
}

Array<float> to_array(const std::vector<Truth>& truths) {
  Array<float> rows({py::ssize_t(truths.size()), py::ssize_t{5}});
  if (!truths.empty()) memcpy(rows.mutable_data(), truths.data(), rows.nbytes());
  return rows;
}

std::vector<int> choose_images(uint64_t key, int64_t index, int images, Mixing mixing) {
  return cpu::choose_images(key, index, images, mixing_of(mixing, images));
}

py::list draw_views(uint64_t key, int64_t index, const std::vector<std::array<int, 2>>& source_sizes,
                    std::array<int, 2> size, ViewRanges ranges) {
  require(source_sizes.size() <= cpu::kMosaicViews, "too many sources");
  checked({0, 0, size[0], size[1]});
  const std::vector<cpu::Size> sizes = sizes_of(source_sizes);
  const auto tuple = [](cpu::Rectangle r) { return py::make_tuple(r.left, r.top, r.width, r.height); };
  py::list views;
  for (const cpu::View& view : cpu::draw_views(key, index, sizes, {size[0], size[1]}, ranges_of(ranges))) {
    const auto [hue, saturation, exposure] = view.colour;
    views.append(py::make_tuple(tuple(view.window), tuple(view.part), view.left, view.top, view.mirror,
                                py::make_tuple(hue, saturation, exposure), view.seed));
  }
  return views;
}

Array<uint8_t> paint_view(Array<uint8_t> image, Four window, Fill fill, std::array<int, 2> sides,
                          bool mirror, Four part, std::array<float, 3> colour) {
  const cpu::Source source{pixels_of(image), fill, nullptr, 0};
  const cpu::View view{rectangle(window), rectangle(part), 0, 0, mirror, {colour[0], colour[1], colour[2]}, 0};
  const cpu::Size size{sides[0], sides[1]};
  check_view(view, size);
  Array<uint8_t> out({view.part.height, view.part.width, source.image.channels});
  uint8_t* const target = out.mutable_data();
  {
    const Unlocked unlocked;
    cpu::paint_view(source, view, size, false, target, int64_t{view.part.width} * source.image.channels);
  }
  return out;
}

Array<float> window_truths(Array<float> truths, int image_width, int image_height, Four window,
                           bool mirror, int width, int height) {
  return to_array(cpu::window_truths(to_vector(truths), image_width, image_height,
                                     rectangle(window), mirror, width, height));
}

Array<float> tile_truths(Array<float> truths, int right, int down, std::optional<Four> bound,
                         int width, int height) {
  rectangle({right, down, width, height});
  const cpu::Rectangle tile = bound ? rectangle(*bound) : cpu::Rectangle{};
  return to_array(
      cpu::tile_truths(to_vector(truths), right, down, bound ? &tile : nullptr, width, height));
}

}  // namespace

void bind_loader(py::module_& module) {
  module.def("choose_images", &choose_images);
  module.def("draw_views", &draw_views);
  using namespace py::literals;
  module.def("make_samples", &make_samples, "settings"_a, "cached"_a, "read"_a, "indices"_a,
             "images"_a.noconvert(), "truths"_a.noconvert(), "closing"_a);
  py::class_<SampleQueue>(module, "SampleQueue", py::module_local())
      .def(py::init<const Settings&, py::list, py::function>())
      .def("submit", &SampleQueue::submit, "indices"_a, "images"_a.noconvert(), "truths"_a.noconvert(),
           "closing"_a, "threads"_a)
      .def("wait", &SampleQueue::wait)
      .def("work", &SampleQueue::work)
      .def("close", &SampleQueue::close);
  module.def("paint_view", &paint_view);
  module.def("window_truths", &window_truths);
  module.def("tile_truths", &tile_truths);
}

}  // namespace darknetpy::bind
