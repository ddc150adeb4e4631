"""The warehouse remembers what review has rejected, but serving knows it only from the overlay."""

from afterword.core.contexts import Context, Scope
from afterword.serving.journal import lessons_behind, withdraw, withdrawn_ids
from afterword.tasks.run import Run


def renew_withdrawals(run: Run) -> None:
    """Withdraw again what the overlay has lost. The warehouse stays locked, so that no approval is overtaken."""
    with run.warehouse() as db:
        rows = db.execute("select id, kind, response, sources, tenant from store.contexts where review = 'rejected'")
        names = set()
        for name, kind, response, sources, tenant in rows.fetchall():
            names |= {name, *lessons_behind(Context(name, kind, "", response, sources, scope=Scope(tenant)))}
        withdraw(run.workspace, sorted(names.difference(withdrawn_ids(run.workspace))))
