// Makes a detector's samples without the interpreter lock, which it takes only for an image that it
// has not met in the cache. The references are in darknetpy/data. It is a part of loader.cpp.
#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "bind/loader.h"

namespace darknetpy::bind {

// Settings and Source in data/augment.
using Settings = std::tuple<uint64_t, Mixing, ViewRanges, bool, Array<float>, Array<int64_t>,
                            ViewRanges, std::vector<std::array<int, 2>>, std::vector<int>>;
using SourceTuple = std::tuple<Array<uint8_t>, Fill, int64_t>;

// The samples of one batch, and the arrays that they are written to.
struct Batch {
  std::vector<int64_t> indices;
  Target<uint8_t> images;
  Target<float> truths;
  bool closing;
  cpu::Size size;
  int channels, max_truths;
  uint8_t* pixels;
  cpu::Truth* rows;

  Batch(std::vector<int64_t> samples, Target<uint8_t> image_array, Target<float> truth_array,
        bool is_closing)
      : indices(std::move(samples)), images(image_array), truths(truth_array), closing(is_closing) {
    require(images.ndim() == 4 && size_t(images.shape(0)) == indices.size() && truths.ndim() == 3 &&
                truths.shape(0) == images.shape(0) && truths.shape(2) == 5,
            "expected a batch's images and truths");
    size = {int(images.shape(2)), int(images.shape(1))};
    checked({0, 0, size.width, size.height});
    channels = int(images.shape(3)), max_truths = int(truths.shape(1));
    pixels = images.mutable_data(), rows = reinterpret_cast<cpu::Truth*>(truths.mutable_data());
  }
};

// Any number of threads may call `make` at once.
class SampleMaker {
 public:
  SampleMaker(const Settings& settings, py::list cached, py::function read)
      : key_(std::get<0>(settings)),
        mixing_(mixing_of(std::get<1>(settings), cached.size())),
        ranges_(ranges_of(std::get<2>(settings))),
        closing_ranges_(ranges_of(std::get<6>(settings))),
        tiles_(sizes_of(std::get<7>(settings))),
        lots_(std::get<8>(settings)),
        mosaic_bound_(std::get<3>(settings)),
        boxes_(std::get<4>(settings)),
        offsets_(std::get<5>(settings)),
        images_(int(cached.size())),
        cached_(cached),
        read_(read) {
    for (const int image : lots_) require(image >= 0 && image < images_, "a lot names no image");
  }

  // The pixels of uncached images, which a thread holds until it next has the lock.
  using Held = std::vector<py::object>;

  void make(const Batch& batch, size_t place, Unlocked& unlocked, Held& held) {
    const int64_t index = batch.indices[place];
    bool first_fetch = true;
    std::vector<cpu::Source> sources;
    std::vector<cpu::Size> sizes;
    std::vector<cpu::Rectangle> parts;
    const cpu::Mixing mixing{batch.closing ? 1 : mixing_.views, mixing_.batch};
    const int choices = lots_.empty() ? images_ : int(lots_.size());
    for (const int chosen : cpu::choose_images(key_, index, choices, mixing)) {
      const int image = lots_.empty() ? chosen : lots_[chosen];
      std::optional<cpu::Source> source = known(image);
      if (!source) {
        unlocked.with_lock([&] {
          if (std::exchange(first_fetch, false)) held.clear();
          source = fetch(image, index, held);
        });
      }
      require(source->image.channels == batch.channels, "the channels differ");
      const cpu::Size whole{source->image.width, source->image.height};
      parts.push_back(tiles_.empty() ? cpu::Rectangle{0, 0, whole.width, whole.height}
                                     : cpu::draw_tile(key_, index, int(sources.size()), whole,
                                                      source->truths, source->truth_count, tiles_));
      sizes.push_back({parts.back().width, parts.back().height});
      sources.push_back(*source);
    }
    std::vector<cpu::View> views =
        cpu::draw_views(key_, index, sizes, batch.size, batch.closing ? closing_ranges_ : ranges_);
    for (size_t i = 0; i < views.size(); ++i) {
      cpu::View& view = views[i];
      view.window.left += parts[i].left, view.window.top += parts[i].top;
      if (view.part.width && view.part.height) check_view(view, batch.size);
    }
    const int64_t values = int64_t{batch.size.width} * batch.size.height * batch.channels;
    cpu::render_sample(sources, views.data(), batch.size, mosaic_bound_, batch.pixels + place * values,
                       batch.rows + place * batch.max_truths, batch.max_truths);
  }

 private:
  std::optional<cpu::Source> known(int image) {
    const std::lock_guard lock(mutex_);
    const auto found = known_.find(image);
    return found == known_.end() ? std::nullopt : std::optional(found->second.first);
  }

  cpu::Source fetch(int image, int64_t index, Held& held) {
    const py::object kept = cached_[image];
    const auto [pixels, fill, place] = (kept.is_none() ? read_(image, index) : kept).cast<SourceTuple>();
    const cpu::Source source = source_of(pixels, fill, place);
    held.push_back(pixels);
    if (!kept.is_none()) {
      const std::lock_guard lock(mutex_);
      known_.try_emplace(image, source, pixels);
    }
    return source;
  }

  cpu::Source source_of(const Array<uint8_t>& pixels, Fill fill, int64_t place) const {
    require(place >= 0 && place + 1 < offsets_.size(), "an image lies outside the labels");
    const int64_t first = offsets_.data()[place], end = offsets_.data()[place + 1];
    require(first >= 0 && first <= end && end <= boxes_.shape(0), "an image's boxes lie outside the labels");
    return {pixels_of(pixels), fill, truths_of(boxes_) + first, int(end - first)};
  }

  const uint64_t key_;
  const cpu::Mixing mixing_;
  const cpu::ViewRanges ranges_, closing_ranges_;
  const std::vector<cpu::Size> tiles_;
  const std::vector<int> lots_;
  const bool mosaic_bound_;
  const Array<float> boxes_;
  const Array<int64_t> offsets_;
  const int images_;
  const py::list cached_;
  const py::function read_;
  std::mutex mutex_;
  std::unordered_map<int, std::pair<cpu::Source, py::object>> known_;
};

inline void make_samples(const Settings& settings, py::list cached, py::function read,
                         std::vector<int64_t> indices, Target<uint8_t> images, Target<float> truths,
                         bool closing) {
  SampleMaker maker(settings, cached, read);
  const Batch batch(std::move(indices), images, truths, closing);
  SampleMaker::Held held;
  Unlocked unlocked;
  for (size_t place = 0; place < batch.indices.size(); ++place) maker.make(batch, place, unlocked, held);
}

// Batches, whose samples are taken one by one by the Python threads that are in `work`. A thread
// may take the mutex while it has the interpreter lock, and never the other way round.
class SampleQueue {
 public:
  SampleQueue(const Settings& settings, py::list cached, py::function read)
      : maker_(settings, cached, read) {}

  // Returns how many more calls of `work` the caller must start to have `threads` of them.
  int submit(std::vector<int64_t> indices, Target<uint8_t> images, Target<float> truths, bool closing,
             int threads) {
    const std::lock_guard lock(mutex_);
    pending_.push_back({Batch(std::move(indices), images, truths, closing)});
    submitted_.notify_all();
    return threads - std::exchange(workers_, threads);
  }

  // Waits for the oldest batch. Signal handlers run meanwhile, and may raise. A batch that failed
  // closes the queue, and stays in it, since threads may still be writing its other samples.
  void wait() {
    require(!pending_.empty() && !closed_, "nothing was submitted, or the queue is closed");
    while (!oldest_is_done()) {
      if (PyErr_CheckSignals()) throw py::error_already_set();
    }
    std::unique_lock lock(mutex_);
    if (const std::exception_ptr failure = std::exchange(pending_.front().failure, nullptr)) {
      closed_ = true;
      submitted_.notify_all();
      lock.unlock();
      std::rethrow_exception(failure);
    }
    const Pending done = std::move(pending_.front());
    pending_.pop_front();
    lock.unlock();  // before the arrays are freed, which may run Python code
  }

  // Makes samples until the queue is closed, or has been idle so long that it may be forgotten.
  void work() {
    SampleMaker::Held held;
    Unlocked unlocked;
    std::unique_lock lock(mutex_);
    Pending* next = nullptr;
    while (submitted_.wait_for(lock, kIdleTime, [&] { return closed_ || (next = first_open()); }) && !closed_) {
      const size_t place = next->taken++;
      lock.unlock();
      std::exception_ptr failure;
      try {
        maker_.make(next->batch, place, unlocked, held);
      } catch (const std::exception&) {
        failure = std::current_exception();
      }
      lock.lock();
      if (!next->failure && !closed_) std::swap(next->failure, failure);
      if (++next->made == next->batch.indices.size() || next->failure) finished_.notify_all();
      if (failure) {  // Nobody will see this one. Freeing it takes the interpreter lock.
        lock.unlock();
        failure = nullptr;
        lock.lock();
      }
    }
    --workers_;
  }

  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    submitted_.notify_all();
  }

 private:
  static constexpr std::chrono::milliseconds kIdleTime{1000}, kSignalPeriod{100};

  struct Pending {
    Batch batch;
    size_t taken = 0, made = 0;
    std::exception_ptr failure;
  };

  Pending* first_open() {
    for (Pending& each : pending_) {
      if (each.failure) break;
      if (each.taken < each.batch.indices.size()) return &each;
    }
    return nullptr;
  }

  bool oldest_is_done() {
    const Unlocked unlocked;
    std::unique_lock lock(mutex_);
    const Pending& oldest = pending_.front();
    return finished_.wait_for(lock, kSignalPeriod,
                              [&] { return oldest.failure || oldest.made == oldest.batch.indices.size(); });
  }

  SampleMaker maker_;
  std::mutex mutex_;
  std::condition_variable submitted_, finished_;
  std::deque<Pending> pending_;
  int workers_ = 0;
  bool closed_ = false;
};

}  // namespace darknetpy::bind
