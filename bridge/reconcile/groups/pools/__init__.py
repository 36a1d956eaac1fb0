"""Pools: small pods that share jobs.

A pod that waits is a group of its own, in the state Pooled. It joins its pool's queue, and
assigner.py sets room aside for it in one of the pool's jobs. Once it is bound, it belongs to the
group of that job, whose lifecycle is that of any other.

reconciler.py asks for more jobs, as growth.py plans, and closes jobs to new pods, as closing.py
decides. The job's own group releases a closed job when its pods have stopped.
"""
