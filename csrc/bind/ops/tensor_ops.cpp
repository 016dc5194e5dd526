// Checks each op's tensors and hands their pointers to the kernels of this library's device.
// darknetpy/ops defines the schemas and allocates the results, which come last here.
#include <optional>

#include "bind/ops/tensors.h"
#include "math/aligned.h"

namespace darknetpy::bind {
namespace {

void channel_moments(Tensor x, Tensor moments) {
  Call call(x);
  const Matrix in = call.matrix(x);
  kernels::channel_moments(call, in, call.dense(moments, {2, in.columns}));
}

void normalise_activate(Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias,
                        int64_t activation, Tensor y) {
  Call call(x);
  const Matrix in = call.matrix(x);
  const auto norm = normalisation(call, in.columns, mean, variance, scale, bias, activation);
  kernels::normalise_activate(call, in, norm, call.matrix(y));
}

void normalise_backward_sums(Tensor gradient, Tensor x, Tensor mean, Tensor variance, Tensor scale,
                             Tensor bias, int64_t activation, Tensor sums) {
  Call call(x);
  const Matrix in = call.matrix(x);
  const auto norm = normalisation(call, in.columns, mean, variance, scale, bias, activation);
  kernels::normalise_backward_sums(call, call.matrix(gradient), in, norm,
                                   call.dense(sums, {2, in.columns}));
}

void normalise_backward_input(Tensor gradient, Tensor x, Tensor mean, Tensor variance, Tensor scale,
                              Tensor bias, int64_t activation, Tensor sums, double inverse_count,
                              Tensor x_gradient) {
  Call call(x);
  const Matrix in = call.matrix(x);
  const auto norm = normalisation(call, in.columns, mean, variance, scale, bias, activation);
  kernels::normalise_backward_input(call, call.matrix(gradient), in, norm,
                                    call.dense(sums, {2, in.columns}), inverse_count,
                                    call.matrix(x_gradient));
}

// A head's input, (images, height, width, anchors, values), with all that describes the head.
struct HeadInput {
  HeadSetup setup;
  int64_t images, classes = 0;

  HeadInput(const Call& call, const Tensor& raw, const Tensor& anchor_sizes, const Tensor& mask,
            int64_t kind, const std::vector<double>& options) {
    STD_TORCH_CHECK(raw.dim() == 5 && anchor_sizes.dim() == 2 && anchor_sizes.size(0) > 0,
                    "expected predictions by cell and anchor, and at least one anchor");
    images = raw.size(0);
    const int64_t height = raw.size(1), width = raw.size(2), anchors = raw.size(3);
    const int64_t values = raw.size(4), known = anchor_sizes.size(0);
    STD_TORCH_CHECK(height * width * anchors <= kMaxIndex && values <= kMaxIndex / 2 &&
                        known <= kMaxIndex / 2, "the head is too large");
    setup = {HeadKind(kind),
             {int(width), int(height), int(anchors), int(values), int(known),
              call.dense(anchor_sizes, {known, 2}), call.dense<int32_t>(mask, {anchors}), nullptr},
             {options.begin(), options.end()}};
    with_head(setup, [&](const auto& head) { classes = head.classes(); });
    STD_TORCH_CHECK(classes > 0, "the head has no classes");
  }

  float* like_raw(const Call& call, const Tensor& tensor) const {
    const HeadGrid& grid = setup.grid;
    return call.dense(tensor, {images, grid.height, grid.width, grid.anchors, grid.values});
  }
};

int64_t capacity_of(const Tensor& truths) {
  STD_TORCH_CHECK(truths.dim() == 3 && truths.size(1) <= kMaxIndex / kTruthValues,
                  "expected truths as (images, boxes, 5)");
  return truths.size(1);
}

void head_loss(Tensor raw, Tensor truths, Tensor anchor_sizes, Tensor mask, Tensor class_weights,
               int64_t kind, std::vector<double> options, Tensor delta, Tensor statistics) {
  Call call(raw);
  HeadInput head(call, raw, anchor_sizes, mask, kind, options);
  head.setup.grid.class_weights = call.dense(class_weights, {head.classes});
  const int64_t capacity = capacity_of(truths);
  kernels::head_loss(call, head.setup, head.images, head.like_raw(call, raw),
                     call.dense(truths, {head.images, capacity, kTruthValues}), capacity,
                     head.like_raw(call, delta), call.dense(statistics, {kHeadStatistics}));
}

CandidateRating* ratings_of(const Call& call, const Tensor& ratings, int64_t images, int64_t capacity) {
  return reinterpret_cast<CandidateRating*>(call.dense(ratings, {images, capacity, kRatingValues}));
}

void rate_candidates(Tensor raw, Tensor truths, Tensor anchor_sizes, Tensor mask,
                     std::vector<double> options, std::optional<Tensor> earlier, Tensor ratings) {
  Call call(raw);
  const HeadInput head(call, raw, anchor_sizes, mask, int64_t(HeadKind::yolo), options);
  const int64_t images = head.images, capacity = capacity_of(truths);
  kernels::rate_candidates(call, {make_head<YoloHead>(head.setup)}, images, head.like_raw(call, raw),
                           call.dense(truths, {images, capacity, kTruthValues}), capacity,
                           earlier ? ratings_of(call, *earlier, images, capacity) : nullptr,
                           ratings_of(call, ratings, images, capacity));
}

void aligned_loss(Tensor raw, Tensor truths, Tensor anchor_sizes, Tensor mask,
                  std::vector<double> options, Tensor ratings, Tensor class_weights, Tensor delta,
                  Tensor statistics) {
  Call call(raw);
  HeadInput head(call, raw, anchor_sizes, mask, int64_t(HeadKind::yolo), options);
  head.setup.grid.class_weights = call.dense(class_weights, {head.classes});
  const int64_t images = head.images, capacity = capacity_of(truths);
  kernels::aligned_loss(call, {make_head<YoloHead>(head.setup)}, images, head.like_raw(call, raw),
                        call.dense(truths, {images, capacity, kTruthValues}), capacity,
                        ratings_of(call, ratings, images, capacity), head.like_raw(call, delta),
                        call.dense(statistics, {kHeadStatistics}));
}

void head_decode(Tensor raw, Tensor frames, Tensor anchor_sizes, Tensor mask, int64_t kind,
                 std::vector<double> options, double threshold, Tensor rows) {
  Call call(raw);
  const HeadInput head(call, raw, anchor_sizes, mask, kind, options);
  kernels::head_decode(
      call, head.setup, head.images, head.like_raw(call, raw), call.dense(frames, {head.images, 4}),
      threshold,
      call.dense(rows, {head.images, head.setup.grid.predictions(), kRowHeader + head.classes}));
}

void nms(Tensor rows, double limit, double exponent, Tensor kept) {
  Call call(rows);
  STD_TORCH_CHECK(rows.dim() == 3 && rows.size(2) > kRowHeader && rows.size(1) <= kMaxIndex,
                  "expected rows as (images, predictions, 5 + classes)");
  const int64_t images = rows.size(0), predictions = rows.size(1), classes = rows.size(2) - kRowHeader;
  kernels::nms(call, call.dense(rows, {images, predictions, kRowHeader + classes}), images,
                    predictions, classes, limit, exponent,
                    call.dense(kept, {images, predictions, classes}));
}

void momentum_update(Tensor weights, Tensor velocity, Tensor gradient, double step, double decay,
                     double momentum) {
  Call call(weights);
  const int64_t count = weights.numel();
  kernels::momentum_update(call, {float(step), float(decay), float(momentum)}, count,
                           call.dense(weights, {count}), call.dense(velocity, {count}),
                           call.dense(gradient, {count}));
}

void resize_image(Tensor image, int64_t height, int64_t width, std::vector<int64_t> place,
                  Tensor resized) {
  Call call(image);
  STD_TORCH_CHECK(image.dim() == 3 && image.numel() > 0 && image.numel() <= kMaxIndex,
                  "expected an image as (height, width, channels)");
  const kernels::ImageShape from{int(image.size(0)), int(image.size(1)), int(image.size(2))};
  float* target = call.dense(resized, {height, width, from.channels});
  STD_TORCH_CHECK(resized.numel() <= kMaxIndex && place.size() == 4 && place[0] >= 0 &&
                      place[1] >= 0 && place[2] > 0 && place[3] > 0 &&
                      place[2] <= width - place[0] && place[3] <= height - place[1],
                  "the image does not fit its place");
  kernels::resize_image(call, call.dense<uint8_t>(image, {from.height, from.width, from.channels}),
                        from, {int(place[0]), int(place[1]), int(place[2]), int(place[3])}, target,
                        {int(height), int(width), from.channels});
}

}  // namespace

DK_OPS(library) {
  library.impl("channel_moments", DK_BOX(&channel_moments));
  library.impl("normalise_activate", DK_BOX(&normalise_activate));
  library.impl("normalise_into", DK_BOX(&normalise_activate));
  library.impl("normalise_backward_sums", DK_BOX(&normalise_backward_sums));
  library.impl("normalise_backward_input", DK_BOX(&normalise_backward_input));
  library.impl("head_loss", DK_BOX(&head_loss));
  library.impl("rate_candidates", DK_BOX(&rate_candidates));
  library.impl("aligned_loss", DK_BOX(&aligned_loss));
  library.impl("head_decode", DK_BOX(&head_decode));
  library.impl("nms", DK_BOX(&nms));
  library.impl("momentum_update", DK_BOX(&momentum_update));
  library.impl("resize_image", DK_BOX(&resize_image));
}

}  // namespace darknetpy::bind
