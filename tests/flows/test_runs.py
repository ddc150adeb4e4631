from afterword.flows.runs import run_figures
from afterword.tasks.credit.summary import CreditSummary
from afterword.tasks.release.summary import OptimizeSummary


def test_prefect_is_given_a_summarys_figures_and_none_of_its_text():
    said = "Zanzibar"
    credit = CreditSummary(7, 5, {said: 5}, [], [said])
    summary = OptimizeSummary(40, status="published", message=said, version="v0002", credit=credit, documents=[said])

    figures = run_figures(summary)

    assert (figures["status"], figures["version"], figures["credit.rewarded"]) == ("published", "v0002", 5)
    assert said not in str(figures)
