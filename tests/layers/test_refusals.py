"""A cfg that cannot work, or asks for what is not built, is refused with its line."""

import pytest
from nets import spec_of

from darknetpy.errors import DarknetError
from darknetpy.layers.net import UNSUPPORTED_IN_TRAINING


@pytest.mark.parametrize(
    ("layers", "line", "message"),
    [
        *(
            (f"empty | {name}", 6, rf"\[{name}\] is a recurrent")
            for name in ("rnn", "gru", "lstm", "crnn", "conv_lstm", "history")
        ),
        ("contrastive", 5, r"\[contrastive\] is a layer for learning embeddings"),
        ("l2norm", 5, "pjreddie's"),
        ("maxpol", 5, "maxpool"),
        ("conv activation=h_swish", 6, "unknown activation 'h_swish': no built-in one"),
        ("conv activation=prelu", 6, "no built-in one .* write relu for weights"),
        ("conv activation=LeakyReLU", 6, "leaky for a slope of 0.1"),
        ("conv filters=4 | conv filters=4 share_index=0", 9, "same filters, size, input channels"),
        ("empty | conv share_index=0", 7, "must be a convolution"),
        ("conv share_index=0", 6, "only 0 layers come before"),
        ("conv filters=8 | conv filters=6 groups=4", 9, "groups=2 would, or filters=8"),
        ("conv filters=8 | conv filters=6 groups=6", 9, "depthwise layer, set both to 8"),
        ("conv size=7", 6, "does not fit"),
        ("crop crop_height=7", 6, "does not fit"),
        ("local size=5 pad=1", 7, "pad counts pixels"),
        ("maxpool maxpool_depth=1 out_channels=4", 7, "at most the 3 input channels"),
        ("maxpool stride=2 maxpool_zero_nonmax=1", 7, "needs stride=1"),
        ("empty | conv filters=2 | sam from=0", 9, "must give 8x6x3, not 8x6x2"),
        ("empty | scale_channels from=0", 7, "must give 1x1x3"),
        ("empty | sam from=0,0", 7, "one layer only"),
        ("empty | maxpool stride_x=2 | shortcut from=0", 9, "adds layer 0, of size 8x6"),
        ("empty | shortcut from=0 alpha=0.5", 8, "not supported"),
        ("softmax groups=5", 6, "must divide"),
        ("reorg stride=2", 6, "multiple of 4 channels"),
        ("conv filters=6 | Gaussian_yolo classes=1", 6, "should be 10"),
        ("detection coords=4", 5, "has 144 outputs but needs 294"),
    ],
)
def test_refused(tmp_path, layers, line, message):
    with pytest.raises(DarknetError, match=f"net.cfg:{line}: .*{message}"):
        spec_of(tmp_path, layers)


@pytest.mark.parametrize(
    ("layers", "net"),
    [
        *(
            (f"conv size=3 {key}=1", "")
            for key in (
                "assisted_excitation",
                "cbn",
                "grad_centr",
                "reverse",
                "rotate",
                "stretch",
                "stretch_sway",
                "sway",
            )
        ),
        *(("conv", f"{key}=1") for key in UNSUPPORTED_IN_TRAINING),
        ("connected output=6 | detection side=1 coords=4 random=1", ""),
    ],
)
def test_a_way_of_training_that_is_not_built_stops_only_training(tmp_path, caplog, layers, net):
    spec = spec_of(tmp_path, layers, net=net)
    assert not caplog.records
    with pytest.raises(DarknetError, match=r"=1 in .* is not supported"):
        spec.refuse_untrainable()


def test_weights_for_one_size_cannot_be_resized(tmp_path):
    assert spec_of(tmp_path, "avgpool | connected").resized(16, 16).net.shape == (3, 16, 16)
    with pytest.raises(DarknetError, match=r"net\.cfg:5: .* one input size only"):
        spec_of(tmp_path, "connected").resized(16, 16)


def test_doubtful_cfgs_that_work_are_warned_of(tmp_path, caplog):
    spec_of(tmp_path, "empty | conv size=2 | shortcut from=0")
    assert "do not line up" in caplog.text
    spec = spec_of(tmp_path, "conv filters=6 | yolo classes=1 num=1 mask=1 anchors=1,2,3,4")
    assert spec.last_head.anchors[1] == (3, 4) and "num=2 is used" in caplog.text
