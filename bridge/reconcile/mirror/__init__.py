"""Shows native jobs as SlurmJob objects. Data flows one way: no object ever changes a job.

`reader` keeps each cluster's jobs, and `refresh` tells it which to read again. `namespaces` and
`selection` choose which are shown and where, and `objects` makes the API server agree. `wiring`
joins them. Nothing else depends on any of it.
"""
