"""What the page's forms do. Each ends by sending the browser back to a screen."""

from collections.abc import Callable
from typing import get_args
from urllib.parse import quote

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from afterword.core.errors import InputError
from afterword.tasks.ops.review import decisions
from afterword.tasks.ops.review.gaps import answer_gap
from afterword.tasks.ops.review.waiting import Decision, ReviewSession, open_review
from afterword.tasks.warehouse.catalogue import Review
from afterword.ui.site import NAME_COOKIE, Visit, Visiting

Decide = Callable[[Visit, ReviewSession], Decision]

router = APIRouter()

_LONGEST_NAME = 100
_YEAR = 365 * 86_400


def decision_form(decide: Decide) -> Decide:
    """Take posts to the function's name. The next screen tells of the decision, and offers to undo it."""

    @router.post(f"/{decide.__name__}")
    def post(visit: Visiting) -> Response:
        with visit.site.deciding, open_review(visit.site.workspace, visit.reviewer) as session:
            decision = decide(visit, session)
        visit.site.writer.wake()
        return RedirectResponse(f"{visit.back}{'&' if '?' in visit.back else '?'}decided={decision.id}", 303)

    return decide


@decision_form
def decide(visit: Visit, session: ReviewSession) -> Decision:
    if (review := next((name for name in get_args(Review) if name == visit.typed("review")), None)) is None:
        raise InputError("No decision was chosen.", "Approve, pin or reject.")
    return decisions.decide(session, list(map(str, visit.form.getlist("ids"))), review, visit.typed("reason") or None)


@decision_form
def edit(visit: Visit, session: ReviewSession) -> Decision:
    text, response = (visit.typed(name) if name in visit.form else None for name in ("text", "response"))
    calls = visit.typed_calls if "tool" in visit.form else None
    return decisions.edit(session, visit.typed("id"), text, response, calls=calls)


@decision_form
def correct(visit: Visit, session: ReviewSession) -> Decision:
    name, tenant, text = map(visit.typed, ("id", "tenant", "text"))
    return decisions.correct(session, visit.site.afterword, name, tenant, text, visit.typed_calls)


@decision_form
def answer(visit: Visit, session: ReviewSession) -> Decision:
    return answer_gap(session, visit.site.afterword, visit.typed("id"), visit.typed("text"))[0]


@decision_form
def promote(visit: Visit, session: ReviewSession) -> Decision:
    return decisions.switch(session, "promote", visit.typed("id"), visit.typed_number("share", 100) / 100)


@decision_form
def rollback(visit: Visit, session: ReviewSession) -> Decision:
    return decisions.switch(session, "rollback", visit.typed("id"))


@decision_form
def undo(visit: Visit, session: ReviewSession) -> Decision:
    return decisions.undo(session, visit.typed("id"))


@router.post("/run")
def start_run(visit: Visiting) -> Response:
    with visit.site.deciding:
        visit.site.run.start(visit.typed_number("budget"))
    return RedirectResponse("/run", 303)


@router.api_route("/sign-in", methods=["GET", "POST"])
def sign_in(visit: Visiting) -> Response:
    """Asks for the reviewer's name, and for the key where there is one."""
    request, access, name = visit.request, visit.site.access, " ".join(visit.typed("name").split())
    if request.method == "GET":
        return visit.render("sign_in.html", {})
    response = RedirectResponse("/", 303)
    if not name or len(name) > _LONGEST_NAME:
        raise InputError("Decisions are recorded under a name.", f"Give one of at most {_LONGEST_NAME} characters.")
    if not access.sign_in(request, response, visit.typed("key")):
        raise InputError("That is not the key.", "Ask whoever started this page for it.")
    response.set_cookie(NAME_COOKIE, quote(name), max_age=_YEAR, httponly=True, samesite="strict")
    return response
