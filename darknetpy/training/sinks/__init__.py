"""Where a run's events go: the console, the chart and the logs."""
