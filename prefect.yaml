# `prefect deploy --all` registers these. docs/operations.md shows the server, the pool and the worker.
name: afterword

# The flows are imported from the installed package, so there is no code to fetch.
pull: []

definitions:
  work_pool: &work_pool
    name: afterword
    job_variables:
      env:
        PREFECT_LOGGING_EXTRA_LOGGERS: afterword
  # A worker starts each run in a scratch folder, so this must be an absolute path.
  parameters: &parameters
    workspace: "{{ $AFTERWORD_WORKSPACE }}"

deployments:
  - name: frequent
    description: Load the declared sources and what apps have recorded.
    entrypoint: afterword.flows.ingest.ingest_flow
    parameters: *parameters
    work_pool: *work_pool
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    schedules:
      - cron: "*/15 * * * *"

  - name: nightly
    description: Ingest, credit, learn, gate and publish.
    entrypoint: afterword.flows.nightly.nightly_flow
    parameters: *parameters
    work_pool: *work_pool
    concurrency_limit: 1
    schedules:
      - cron: "7 2 * * *"
        timezone: UTC
