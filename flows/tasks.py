"""The functions of `afterword.tasks` as Prefect tasks, with the same names and signatures."""

import time
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.context import FlowRunContext
from prefect.utilities.annotations import opaque

from afterword.core.errors import AfterwordError, ModelUnavailableError
from afterword.core.progress import log
from afterword.flows.runs import SERVERLESS
from afterword.tasks.credit import stage as credit
from afterword.tasks.documents import stage as documents
from afterword.tasks.ingest import stage as ingest
from afterword.tasks.learn import fitting, holdout, inputs, repair
from afterword.tasks.learn.candidate import Candidate
from afterword.tasks.learn.instructions import stage as instructions
from afterword.tasks.learn.tune import stage as tune
from afterword.tasks.learn.utility import stage as utility
from afterword.tasks.learn.utility.measurements import Utilities
from afterword.tasks.ops import demo, upgrade
from afterword.tasks.ops import prune as pruning
from afterword.tasks.release import canary, decoding, object_store, publish, storing
from afterword.tasks.release.gate import stage as gating
from afterword.tasks.release.report import stage as report
from afterword.tasks.warehouse import export

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

RETRY_DELAYS = [2.0, 15.0]


def task(function: Callable[Arguments, Result], *, retried: bool = True) -> Callable[Arguments, Result]:
    """Outside a flow it is the plain function, so that `afterword watch` needs no Prefect server.

    Prefect draws an edge for each argument that an earlier task returned. It neither walks, hashes nor stores them,
    since they hold logged text.
    """
    prefect_task = Task(
        function,
        name=function.__name__.replace("_", " "),
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=len(RETRY_DELAYS) * retried,
        retry_delay_seconds=RETRY_DELAYS,
        retry_condition_fn=lambda _task, _task_run, state: _may_pass(state.data),
    )

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if FlowRunContext.get():
            untyped: Any = prefect_task
            return untyped(*map(opaque, args), **{name: opaque(value) for name, value in kwargs.items()})
        for delay in RETRY_DELAYS if retried and SERVERLESS.get() else ():
            try:
                return function(*args, **kwargs)
            except Exception as error:
                if not _may_pass(error):
                    raise
            log.warning("The step `%s` failed, and is tried again in %g seconds.", prefect_task.name, delay)
            time.sleep(delay)
        return function(*args, **kwargs)

    return call


def _may_pass(error: object) -> bool:
    """A fault that the user must put right is not tried again. Finished model calls are cached, so none is repeated."""
    lasting = isinstance(error, AfterwordError | FileNotFoundError | PermissionError)
    return isinstance(error, ModelUnavailableError) or not lasting


drain_inbox = task(ingest.drain_inbox)
ingest_paths = task(ingest.ingest_paths)
pull_sources = task(ingest.pull_sources)
assign_credit = task(credit.assign_credit)
index_documents = task(documents.index_documents)

apply_sharing_rules = task(upgrade.apply_sharing_rules)
read_inputs = task(inputs.read_inputs)
split_holdout = task(holdout.split_holdout)
curate_examples = task(fitting.curate_examples)
repair_failures = task(repair.repair_failures)
write_instructions = task(instructions.write_instructions)
choose_wording = task(tune.choose_wording)
measure_utility = task(utility.measure_utility)
tune_retriever = task(tune.tune_retriever)
refit = task(fitting.refit)

gate = task(gating.gate)
guide_decoding = task(decoding.guide_decoding)
store = task(storing.store, retried=False)
publish_waiting = task(publish.publish_waiting)
leave_damaged = task(publish.leave_damaged)
check_canary = task(canary.check_canary)
update_store = task(object_store.update_store)
try_to_update_store = task(object_store.try_to_update_store)
report_run = task(report.report_run)
export_views = task(export.export_views)
prune = task(pruning.prune)
answer_held_out = task(demo.answer_held_out)


@task
def collect_findings(
    candidate: Candidate,
    repairs: inputs.Repairs,
    clusters: instructions.Clusters,
    utilities: Utilities,
    decision: gating.Decision,
) -> storing.Learned:
    """Prefect would see no edge into an object that the flow put together itself."""
    return storing.Learned(candidate, repairs, clusters, utilities, decision)
