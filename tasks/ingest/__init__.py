"""Read, validate and load logs, outcomes, KPIs and documents."""
