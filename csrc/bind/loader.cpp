// The training loader's functions. Their twins are in darknetpy/ops/augment.py and data/augment.
#include <pybind11/numpy.h>
#include <pybind11/stl.h>

#include <cstring>
#include <optional>

#include "bind/module.h"
#include "cpu/augment/render.h"

namespace py = pybind11;

namespace darknetpy::bind {
namespace {

using cpu::Truth;
template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
template <class T>
using Target = py::array_t<T, py::array::c_style>;  // never a converted copy
using Four = std::array<int, 4>;
using Fill = std::array<uint8_t, 4>;
using Indices = std::vector<int64_t>;
using Sources = std::vector<std::vector<std::tuple<Array<uint8_t>, Fill, int64_t>>>;

constexpr int kMaxCoordinate = 1 << 28;

cpu::Rectangle checked(cpu::Rectangle r) {
  for (const int value : {r.left, r.top, r.width, r.height}) {
    require(value > -kMaxCoordinate && value < kMaxCoordinate, "a rectangle is too large");
  }
  require(r.width > 0 && r.height > 0, "a rectangle has no area");
  return r;
}

cpu::Rectangle rectangle(Four values) { return checked({values[0], values[1], values[2], values[3]}); }

void check_view(const cpu::View& view, cpu::Size size) {
  checked(view.window);
  for (const cpu::Rectangle r : {view.part, {view.left, view.top, view.part.width, view.part.height}}) {
    checked(r);
    require(r.left >= 0 && r.top >= 0 && r.left + r.width <= size.width && r.top + r.height <= size.height,
            "the part lies outside the result");
  }
}

cpu::Pixels pixels_of(const Array<uint8_t>& image) {
  require(image.ndim() == 3 && image.size() > 0 && (image.shape(2) == 1 || image.shape(2) == 3) &&
              std::max(image.shape(0), image.shape(1)) < kMaxCoordinate,
          "expected an image as (height, width, channels), with 1 or 3 channels");
  return {image.data(), int(image.shape(0)), int(image.shape(1)), int(image.shape(2))};
}

const Truth* truths_of(const Array<float>& rows) {
  require(rows.ndim() == 2 && rows.shape(1) == 5, "expected rows of x, y, w, h, class");
  return reinterpret_cast<const Truth*>(rows.data());
}

std::vector<Truth> to_vector(const Array<float>& rows) {
  const Truth* const first = truths_of(rows);
  return {first, first + rows.shape(0)};
}

Array<float> to_array(const std::vector<Truth>& truths) {
  Array<float> rows({py::ssize_t(truths.size()), py::ssize_t{5}});
  if (!truths.empty()) memcpy(rows.mutable_data(), truths.data(), rows.nbytes());
  return rows;
}

// A row of kMosaicViews for each sample.
cpu::View* views_of(py::array& views, const Sources& sources) {
  require(views.ndim() == 2 && size_t(views.shape(0)) == sources.size() &&
              views.shape(1) == cpu::kMosaicViews && views.itemsize() == sizeof(cpu::View) &&
              views.dtype().kind() == 'V' && (views.flags() & py::array::c_style),
          "expected four views for each sample");
  for (const auto& own : sources) require(own.size() <= cpu::kMosaicViews, "too many sources");
  return static_cast<cpu::View*>(views.mutable_data());
}

std::vector<std::vector<int>> choose_images(uint64_t key, const Indices& indices, int images,
                                            std::tuple<int, int64_t, int64_t> mixing) {
  const auto [views, batch, end] = mixing;
  require(images > 0 && batch > 0 && views > 0 && views <= cpu::kMosaicViews, "nothing to choose");
  std::vector<std::vector<int>> chosen;
  for (const int64_t index : indices) {
    chosen.push_back(cpu::choose_images(key, index, images, {views, batch, end}));
  }
  return chosen;
}

void draw_views(uint64_t key, const Indices& indices, const Sources& sources, std::array<int, 2> size,
                std::tuple<float, float, bool, bool, double, double, double> keys, py::array views) {
  require(indices.size() == sources.size(), "expected sources for each sample");
  checked({0, 0, size[0], size[1]});
  const auto ranges = std::apply([](auto... each) { return cpu::ViewRanges{each...}; }, keys);
  cpu::View* const first = views_of(views, sources);
  std::vector<cpu::Size> sizes;
  for (size_t i = 0; i < indices.size(); ++i) {
    sizes.clear();
    for (const auto& source : sources[i]) {
      const cpu::Pixels image = pixels_of(std::get<0>(source));
      sizes.push_back({image.width, image.height});
    }
    cpu::draw_views(key, indices[i], sizes, {size[0], size[1]}, ranges, first + i * cpu::kMosaicViews);
  }
}

void render_samples(const Sources& sources, py::array views, std::pair<Array<float>, Array<int64_t>> labels,
                    bool mosaic_bound, Target<uint8_t> images, Target<float> truths) {
  const py::ssize_t count = sources.size();
  require(images.ndim() == 4 && images.shape(0) == count && truths.ndim() == 3 &&
              truths.shape(0) == count && truths.shape(2) == 5,
          "expected a batch's images and truths");
  const cpu::View* const first = views_of(views, sources);
  const cpu::Size size{int(images.shape(2)), int(images.shape(1))};
  const Truth* const boxes = truths_of(labels.first);
  const auto offsets = labels.second.unchecked<1>();
  std::vector<std::vector<cpu::Source>> samples(count);
  for (py::ssize_t i = 0; i < count; ++i) {
    for (const auto& [pixels, fill, image] : sources[i]) {
      require(image >= 0 && image + 1 < offsets.size() && offsets(image) >= 0 &&
                  offsets(image) <= offsets(image + 1) && offsets(image + 1) <= labels.first.shape(0),
              "an image lies outside the labels");
      const cpu::View& view = first[i * cpu::kMosaicViews + samples[i].size()];
      if (view.part.width && view.part.height) check_view(view, size);
      samples[i].push_back({pixels_of(pixels), fill, boxes + offsets(image), int(offsets(image + 1) - offsets(image))});
      require(pixels.shape(2) == images.shape(3), "the channels differ");
    }
  }
  uint8_t* const pixels = images.mutable_data();
  Truth* const rows = reinterpret_cast<Truth*>(truths.mutable_data());
  const int64_t values = int64_t{size.width} * size.height * images.shape(3), most = truths.shape(1);
  const py::gil_scoped_release unlocked;
  for (py::ssize_t i = 0; i < count; ++i) {
    cpu::render_sample(samples[i], first + i * cpu::kMosaicViews, size, mosaic_bound,
                       pixels + i * values, rows + i * most, int(most));
  }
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
    const py::gil_scoped_release unlocked;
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
  module.def("render_samples", &render_samples, py::arg("sources"), py::arg("views"), py::arg("labels"),
             py::arg("mosaic_bound"), py::arg("images").noconvert(), py::arg("truths").noconvert());
  module.def("paint_view", &paint_view);
  module.def("window_truths", &window_truths);
  module.def("tile_truths", &tile_truths);
}

}  // namespace darknetpy::bind
