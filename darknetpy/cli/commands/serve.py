"""`serve`"""

from __future__ import annotations

import logging
import os
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial

from darknetpy.cli import interrupts
from darknetpy.cli.networks import open_model, open_predictor, read_postprocess, read_thresh
from darknetpy.cli.output import messages
from darknetpy.cli.parsing.arguments import Arguments
from darknetpy.data.media.images import Pixels
from darknetpy.errors import UsageError
from darknetpy.infer.predict import RawDetections
from darknetpy.optional import require
from darknetpy.results.visible import JSON_THRESHOLD
from darknetpy.serving.addresses import LOOPBACK, is_loopback, listen_on, url_of, who_can_reach
from darknetpy.serving.warm_up import warm_up

logger = logging.getLogger(__name__)


def serve(arguments: Arguments) -> None:
    require("`serve`", "aiohttp")
    from darknetpy.serving.batcher import Batcher
    from darknetpy.serving.service import Service

    token = _token(arguments)

    def predict(images: Sequence[Pixels], thresh: float, nms: float) -> list[RawDetections]:
        return replace(postprocess, nms=nms).detect(predictor, images, thresh)

    with ExitStack() as stack:
        # First, so that a taken port costs no wait. Early clients are answered once we are ready.
        listener = listen_on(arguments.get("listen", LOOPBACK), arguments.get("port", 8080))
        address, port = stack.enter_context(listener).getsockname()[:2]
        with messages.held_back():
            model = open_model(arguments)
            predictor = open_predictor(arguments, model)
        postprocess, thresh = read_postprocess(arguments, model), read_thresh(arguments, model)
        stack.enter_context(interrupts.held())
        prepare = partial(warm_up, predictor, postprocess, max(thresh, JSON_THRESHOLD))
        batcher = stack.enter_context(closing(Batcher(predict, predictor.channels, prepare)))
        defaults = {"thresh": thresh, "nms": postprocess.nms}
        stack.enter_context(Service(listener, batcher, model.class_names, defaults, token))
        warn_if_open(address, token)
        print(f"Serving at {url_of(address, port)} ({who_can_reach(address)}).")
        with suppress(KeyboardInterrupt), interrupts.allowed():  # the usual way for it to end
            while True:
                time.sleep(1)
        messages.say("Stopping, once the accepted requests are answered.")


def warn_if_open(address: str, token: str | None) -> None:
    if not (token or is_loopback(address)):
        logger.warning(
            "Anyone who can reach this machine can use the model. To ask for a token, set "
            "DARKNETPY_TOKEN or pass -token."
        )


def _token(arguments: Arguments) -> str | None:
    token = arguments.get("token", os.environ.get("DARKNETPY_TOKEN"))
    if token is None:
        return None
    # An empty one is an unset variable in a script, and must not leave the service open.
    if not re.fullmatch("[!-~]+", token := token.strip()):
        raise UsageError("the token must be ASCII letters, digits or signs, without spaces")
    return token
