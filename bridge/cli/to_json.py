"""Converts the commands' results to what `-o json` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from bridge.formats import flux_ids, json_output
from bridge.model.quantity import MIB
from bridge.model.text import timestamp

if TYPE_CHECKING:  # so that a command does not import the code of the others
    from collections.abc import Sequence

    from bridge.client.cancel import CancelTarget
    from bridge.client.explainer import Explanation
    from bridge.client.fit import Fit
    from bridge.client.logs import Line
    from bridge.client.nodes import Amount, GpuRow, NodeRow, Nodes, PartitionRow
    from bridge.client.pool_jobs import PoolJobRow
    from bridge.client.queue_rows import Row
    from bridge.client.request_origins import RequestValue
    from bridge.client.submit import Created
    from bridge.doctor.finding import Finding
    from bridge.model.native_job import NativeJob
    from bridge.model.outcome import Outcome


J = TypeVar("J", json_output.QueueCluster, json_output.QueueItem, json_output.PoolJob)


def _with_spelling(item: J, row: Row | PoolJobRow) -> J:
    """Many readers of JSON round a number as large as Flux's ids."""
    if row.backend == "flux" and row.job_id:
        item["fluxJobId"] = flux_ids.write(row.job_id)
    return item


def _queue_cluster(row: Row) -> json_output.QueueCluster:
    item: json_output.QueueCluster = {
        "cluster": row.cluster,
        "jobId": row.job_id,
        "state": row.state,
        "reason": row.reason,
        "message": row.message,
        "expectedStart": row.expected_start,
        "slurmState": row.slurm_state,
        "partition": row.partition,
        "account": row.account,
        "qos": row.qos,
        "user": row.user,
    }
    return _with_spelling(item, row)


def _result(outcome: Outcome) -> json_output.QueueResult:
    return {
        "reason": outcome.reason,
        "exitCode": outcome.exit_code,
        "failedPod": outcome.pod or None,
    }


def queue_item(row: Row) -> json_output.QueueItem:
    item: json_output.QueueItem = {
        "namespace": row.namespace,
        "name": row.name,
        "pods": row.pods,
        "size": row.size,
        "jobId": row.job_id,
        "state": row.state,
        "reason": row.reason,
        "message": row.message,
        "expectedStart": row.expected_start,
        "endTime": row.end_time,
        "nodes": row.nodes,
        "slurmState": row.slurm_state,
        "partition": row.partition,
        "account": row.account,
        "qos": row.qos,
        "user": row.user,
        "pool": row.pool,
        "cluster": row.cluster,
        "clusters": [*map(_queue_cluster, row.clusters)],
        "result": _result(row.outcome) if row.outcome else None,
        "deleted": row.deleted,
    }
    return _with_spelling(item, row)


def _pool_job(row: PoolJobRow) -> json_output.PoolJob:
    item: json_output.PoolJob = {
        "namespace": row.namespace,
        "pool": row.pool,
        "jobId": row.job_id,
        "state": row.state,
        "reason": row.reason,
        "node": row.node,
        "endTime": timestamp(row.end_time) if row.end_time else None,
        "pods": row.used.pods,
        "millicores": {"used": row.used.millicores, "booked": row.booked.cpus * 1000},
        "memoryBytes": {"used": row.used.memory, "booked": row.booked.memory_mib * MIB or None},
        "cluster": row.cluster or None,
    }
    return _with_spelling(item, row)


def native_job(job: NativeJob) -> json_output.NativeJob:
    times = (job.submit_time, job.start_time, job.end_time)
    submitted, started, ends = (timestamp(each) if each else None for each in times)
    item: json_output.NativeJob = {
        "jobId": job.id,
        "cluster": job.cluster or None,
        "native": not job.for_pods,
        "name": job.name,
        "user": job.user,
        "account": job.account or None,
        "partition": job.partition,
        "state": job.state,
        "reason": job.reason or None,
        "nodes": job.nodes or None,
        "cpus": job.cpus,
        "gpus": job.gpus,
        "submitTime": submitted,
        "startTime": started,
        "endTime": ends,
        "exitCode": job.exit_code,
        "signal": job.signal,
        "tasks": job.tasks,
    }
    if job.backend == "flux":
        item["fluxJobId"] = job.spelt_id
    return item


def queue_output(rows: Sequence[Row], pool_jobs: Sequence[PoolJobRow]) -> json_output.QueueOutput:
    output: json_output.QueueOutput = {"items": [*map(queue_item, rows)]}
    if pool_jobs:
        output["poolJobs"] = [*map(_pool_job, pool_jobs)]
    return output


def _value(value: RequestValue) -> json_output.ExplainValue:
    return {"name": value.name, "value": value.value, "origin": value.origin}


def _fit(fit: Fit) -> json_output.ExplainPartition:
    return {
        "partition": fit.partition,
        "requested": fit.requested,
        "fits": fit.fits,
        "why": fit.why,
        "shortOf": fit.short_of,
        "cluster": fit.cluster,
    }


def _explain_cluster(found: Explanation) -> json_output.ExplainCluster:
    return {
        "cluster": found.cluster,
        "problem": found.problem,
        "error": found.unknown,
        "request": [*map(_value, found.request)],
        "partitions": [*map(_fit, found.partitions)],
    }


def explain_item(found: Explanation) -> json_output.ExplainItem:
    return {
        "name": found.name,
        "status": queue_item(found.status) if found.status else None,
        "problem": found.problem,
        "request": [_value(each) for each in found.request],
        "partitions": [_fit(each) for each in found.partitions],
        "notes": found.notes,
        "pool": found.pool,
        "poolJobs": [*map(_pool_job, found.pool_jobs)],
        "cluster": found.cluster,
        "clusters": [*map(_explain_cluster, found.clusters)],
        "holders": [*map(native_job, found.holders)],
    }


def _amount(amount: Amount) -> json_output.NodesAmount:
    return {"free": amount.free, "total": amount.total}


def _node(row: NodeRow) -> json_output.NodesNode:
    return {
        "name": row.name,
        "kubernetesName": row.kubernetes_name,
        "slurm": row.slurm,
        "kubernetes": row.kubernetes,
        "reason": row.reason,
        "partitions": row.partitions,
        "cpus": _amount(row.cpus),
        "memoryMib": _amount(row.memory_mib),
        "gpus": {kind: _amount(each) for kind, each in row.gpus.items()},
        "cluster": row.cluster,
        "safeToTurnOff": row.safe_to_turn_off,
        "maintenance": row.maintenance,
    }


def _partition(row: PartitionRow) -> json_output.NodesPartition:
    return {
        "name": row.name,
        "state": row.state,
        "openToPods": row.open_to_pods,
        "nodes": row.nodes,
        "usableNodes": row.usable_nodes,
        "cpus": _amount(row.cpus),
        "gpus": {kind: _amount(each) for kind, each in row.gpus.items()},
        "cluster": row.cluster,
    }


def _gpus(row: GpuRow) -> json_output.NodesGpus:
    return {
        "type": row.type,
        "cluster": row.cluster,
        "partition": row.partition,
        "openToPods": row.open_to_pods,
        "free": row.amount.free,
        "total": row.amount.total,
        "mostOnANode": row.most_on_a_node,
    }


def nodes_output(found: Nodes) -> json_output.NodesOutput:
    return {
        "nodes": [_node(row) for row in found.nodes],
        "partitions": [_partition(row) for row in found.partitions],
        "notes": found.notes,
        "gpus": [*map(_gpus, found.gpus)],
        "clusters": [{"name": name, "error": error} for name, error in found.errors.items()],
    }


def doctor_item(finding: Finding) -> json_output.DoctorItem:
    return {
        "check": finding.check,
        "status": finding.status,
        "text": finding.text,
        "mend": finding.fix,
        "cluster": finding.cluster,
    }


def cancel_item(target: CancelTarget) -> json_output.CancelItem:
    return {
        "kind": target.kind,
        "namespace": target.namespace,
        "name": target.name,
        "uid": target.uid,
        "replacedBy": target.replaced_by,
    }


def submit_item(created: Created) -> json_output.SubmitItem:
    return {"kind": created.kind, "namespace": created.namespace, "name": created.name}


def logs_line(line: Line) -> json_output.LogsLine:
    return {
        "pod": line.pod or None,
        "container": line.container or None,
        "line": line.text.removesuffix(b"\n").decode(errors="replace"),
    }
