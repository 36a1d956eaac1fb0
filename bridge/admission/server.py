"""Serves the webhook. Every replica does, leader or not."""

from collections.abc import Awaitable, Callable

import structlog
from aiohttp import web

from bridge.admission.creators import CreatorRecorder
from bridge.admission.review import Reviewer
from bridge.k8s.api import Json
from bridge.observe import metrics

log = structlog.get_logger()

_MAX_BYTES = 8 * 2**20  # an object and its earlier state, each of up to 3 MiB


def _handler(
    hook: str, answer: Callable[[Json], Awaitable[Json]]
) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(call: web.Request) -> web.Response:
        try:
            request = (await call.json())["request"]
            uid = request["uid"]
        except (ValueError, LookupError, TypeError, RecursionError):
            return web.Response(status=400, text="expected an AdmissionReview\n")
        try:
            response = await answer(request)
            outcome = "admitted" if response["allowed"] else "refused"
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            # Webhooks run before the API server's own validation, which gives a better message.
            log.info("cannot read an object under review", error=type(error).__name__)
            response, outcome = {"allowed": True}, "unread"
        metrics.ADMISSION_REVIEWS.labels(hook, outcome).inc()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        return web.json_response({**review, "response": {"uid": uid, **response}})

    return handle


def application(reviewer: Reviewer, recorder: CreatorRecorder | None = None) -> web.Application:
    app = web.Application(client_max_size=_MAX_BYTES)
    app.router.add_post("/mutate", _handler("mutate", reviewer.mutate))
    app.router.add_post("/validate", _handler("validate", reviewer.validate))
    if recorder:
        app.router.add_post("/creator", _handler("creator", recorder.mutate))
    return app
