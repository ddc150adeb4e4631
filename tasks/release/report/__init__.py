"""The HTML report of a run, and the templates and charts that it shares with the review page."""
