"""The settings: their names, defaults and rules."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic.alias_generators import to_camel
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from bridge import plain_yaml
from bridge.clusters_setting import merged_tenants, read_clusters
from bridge.model.gres import GresTable
from bridge.model.job import DEFAULT_CLUSTER
from bridge.model.mirror import MirroredCluster, MirrorPolicy
from bridge.model.policy import Policy
from bridge.model.quantity import parse_memory_mib
from bridge.model.selector import Requirement
from bridge.model.text import suggestion
from bridge.model.webhook import SYSTEM_PREFIX, Webhook
from bridge.model.workload import Precedence
from bridge.workloads import annotation_values
from bridge.workloads import setting_values as values
from bridge.workloads.device_profiles_setting import read_profiles
from bridge.workloads.namespace_selector import read_selector
from bridge.workloads.pod_sets import label_key
from bridge.workloads.tenants_setting import read_tenants

ENV_PREFIX = "SLURM_BRIDGE_"


def _choice(*choices: str) -> BeforeValidator:
    return BeforeValidator(lambda value: values.choice(choices, value))


def _nested(read: Callable[[object], object]) -> BeforeValidator:
    """Validates a nested value with `read`, and keeps it as it was written.

    In an environment variable, the value is YAML.
    """

    def check(value: object) -> object:
        value = plain_yaml.load(value) if isinstance(value, str) else value
        read(value)
        return value

    return BeforeValidator(check)


def _read_clusters(value: object) -> object:
    return read_clusters(value, Settings.model_fields)


Text = Annotated[str, BeforeValidator(values.text)]
Label = Annotated[Text, AfterValidator(values.label)]
SlurmName = Annotated[Text, AfterValidator(annotation_values.name)]
LabelKey = Annotated[Text, AfterValidator(label_key)]
Listed = BeforeValidator(values.items)
Flag = Annotated[bool, BeforeValidator(values.boolean)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, validate_default=False
    )

    # Only `run`, `doctor` and `uninstall` need it.
    slurm_rest_api: Annotated[Text, AfterValidator(values.url)] = ""
    flux_uri: Annotated[Text, AfterValidator(values.flux_uri)] = ""
    flux_executor: Annotated[Literal["auto", "test", "sleep"], _choice("auto", "test", "sleep")] = (
        "auto"
    )
    token_file: Annotated[Path | None, BeforeValidator(values.file_path)] = None
    slurm_ca_file: Annotated[Path | None, BeforeValidator(values.file_path)] = None
    slurm_api_version: Annotated[
        str | None, _choice("v0.0.42", "v0.0.43", "v0.0.44", "v0.0.45")
    ] = None
    slurm_connections: int = Field(8, ge=1, le=64)
    slurm_timeout_seconds: float = Field(30, ge=1, le=600)
    slurm_requests_per_second: float | None = Field(None, ge=5, le=100_000)
    max_job_records: int | None = Field(None, ge=1, le=10**8)
    sweep_seconds: float = Field(1800, ge=1, le=86400)
    fast_path: Flag = True

    clusters: Annotated[Any, NoDecode, _nested(_read_clusters)] = None
    failover_seconds: float = Field(60, ge=0, le=7 * 86400)
    _cluster: str = DEFAULT_CLUSTER  # these two are set in the settings of one of `clusters`
    _cluster_names: tuple[str, ...] = ()

    scheduler_name: Annotated[tuple[Label, ...], NoDecode, Listed] = Field(
        ("slurm-bridge", "slurm-bridge-scheduler"), min_length=1, max_length=8
    )
    instance_name: Label | None = None
    partition: Annotated[
        str | None, BeforeValidator(lambda v: annotation_values.names(",".join(values.items(v))))
    ] = None
    allowed_partitions: Annotated[tuple[SlurmName, ...], NoDecode, Listed] = ()
    exclusive: Annotated[bool | None, BeforeValidator(values.exclusive)] = None
    annotation_precedence: Annotated[Precedence, _choice("owner", "pod")] = "owner"
    mcs_label: SlurmName | None = None
    default_memory: Annotated[int, BeforeValidator(lambda v: parse_memory_mib(values.text(v)))] = (
        1024
    )
    taint_effect: Annotated[str, _choice("NoSchedule", "NoExecute")] = "NoSchedule"
    gang_hold_seconds: float = Field(15, ge=0, le=600)
    pool_idle_seconds: float = Field(30, ge=1, le=3600)
    pool_max_age_seconds: float = Field(3600, ge=10, le=7 * 86400)
    shrink_gangs: Flag = True
    restart_gangs: Annotated[bool | None, BeforeValidator(values.exclusive)] = None
    rotate_replicas: Flag = True
    record_outcomes: Flag = True
    heterogeneous_jobs: Flag = True
    foreign_pod_jobs: Flag = True
    gres: Annotated[dict[str, str], NoDecode, BeforeValidator(values.gres_table)] = Field(
        {}, max_length=256
    )
    device_profiles: Annotated[Any, NoDecode, _nested(read_profiles)] = None
    device_order: Annotated[str, _choice("auto", "natural", "string")] = "auto"
    drain_nodes: Flag = True
    node_settle_seconds: float = Field(120, ge=0, le=86400)
    topology_labels: Annotated[tuple[LabelKey, ...], NoDecode, Listed] = ()
    dead_node_seconds: float = Field(300, ge=1, le=86400)
    brake_jobs: int = Field(10, ge=1, le=10**8)
    take_over: Flag = False
    leader_election: Flag = True
    lease_namespace: Label = "kube-system"

    tenants: Annotated[Any, NoDecode, _nested(read_tenants)] = None

    mirror_jobs: Flag = False
    mirror_namespace: Label | None = None
    mirror_max_jobs: int = Field(10_000, ge=1, le=100_000)
    mirror_ended_seconds: float = Field(300, ge=0, le=3600)
    mirror_requests_per_second: float = Field(50, ge=1, le=1000)
    mirror_list_share: float = Field(0.1, ge=0.001, le=1)

    webhook_address: Annotated[Text, AfterValidator(values.address)] | None = None
    webhook_name: Label = "slurm-bridge-webhook"
    webhook_secret: Label | None = None
    webhook_url: Annotated[Text, AfterValidator(values.https_url)] | None = None
    managed_namespaces: Annotated[tuple[Label, ...], NoDecode, Listed] = ()
    managed_namespace_selector: Annotated[Any, NoDecode, _nested(read_selector)] = None
    creator_operators: Annotated[tuple[Text, ...], NoDecode, Listed] = ()

    listen_address: Annotated[Text, AfterValidator(values.address)] = ":8080"
    log_level: Annotated[str, _choice("debug", "info", "warning", "error")] = "info"
    log_format: Annotated[str, _choice("auto", "text", "json")] = "auto"

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],  # noqa: ARG003
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,  # noqa: ARG003
        file_secret_settings: PydanticBaseSettingsSource,  # noqa: ARG003
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings  # the environment wins over the file

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        self._check_slurm_settings()
        if self.clusters:
            self._check_clusters()
        for name in self.managed_namespaces if self.webhook_address else ():
            if name.startswith(SYSTEM_PREFIX) or name == self.lease_namespace:
                raise ValueError(
                    f"the webhook leaves system namespaces and the bridge's own alone, so take "
                    f"{name} out of `managedNamespaces`"
                )
        return self

    def _check_slurm_settings(self) -> None:
        default = set(self.partition.split(",")) if self.partition else set()
        if self.allowed_partitions and not default <= set(self.allowed_partitions):
            raise ValueError(f"`partition` is {self.partition}, so add that to `allowedPartitions`")
        if self.slurm_rest_api and self.flux_uri:
            raise ValueError("set `slurmRestApi` or `fluxUri`; for both, list them in `clusters`")
        if self.slurm_ca_file and self.slurm_rest_api.startswith(("http:", "unix:")):
            raise ValueError("`slurmCaFile` is set, so `slurmRestApi` must begin with https://")

    def _check_clusters(self) -> None:
        if self.address:
            key = self._address_key
            raise ValueError(f"`clusters` is set, so move `{key}` into one of its entries")
        clusters = self.by_cluster
        owners: dict[str, str] = {}
        for name, each in clusters.items():
            url = each.address
            host = urlsplit(url).netloc
            if (first := owners.setdefault(url.replace(host, host.lower(), 1), name)) != name:
                raise ValueError(
                    f"the clusters {first} and {name} have the same `{each._address_key}`; keep one"
                )
        if sum(each.take_over for each in clusters.values()) > 1:
            raise ValueError("set `takeOver` in just one entry of `clusters`")
        tenants = (t for each in clusters.values() for t in read_tenants(each.tenants).tenants)
        for tenant in tenants:
            for name in sorted(set(tenant.clusters or ()).difference(clusters)):
                fix = suggestion(name, clusters) or f"; write one of {', '.join(clusters)}"
                raise ValueError(
                    f"`tenants.{tenant.pattern}.clusters` names {name}, which is not one of "
                    f"`clusters`{fix}"
                )

    @property
    def address(self) -> str:
        """Of the back end, whichever that is."""
        return self.slurm_rest_api or self.flux_uri

    @property
    def _address_key(self) -> str:
        return "fluxUri" if self.flux_uri else "slurmRestApi"

    @property
    def cluster(self) -> str:
        """The name of the cluster that these settings are for."""
        return self._cluster

    @property
    def by_cluster(self) -> dict[str, Self]:
        """Each cluster's settings, in order of preference. Without `clusters`, there is one."""
        entries = read_clusters(self.clusters)
        each = {name: self._overridden(name, own, (*entries,)) for name, own in entries.items()}
        return each or {self._cluster: self}

    def _overridden(self, name: str, own: Mapping[str, Any], names: tuple[str, ...]) -> Self:
        changes: dict[str, Any] = {"clusters": None}
        for field, value in own.items():
            try:
                changes[field] = _adapter(field).validate_python(value)
            except ValidationError as error:
                fix = problem_of(error.errors()[0])
                raise ValueError(f"`{to_camel(field)}` of the cluster {name}: {fix}") from None
        if "tenants" in own:
            changes["tenants"] = merged_tenants(self.tenants, changes["tenants"])
        settings = self.model_copy(update=changes)
        settings._cluster, settings._cluster_names = name, names
        inherits_ca = self.slurm_ca_file and "slurm_ca_file" not in own
        if inherits_ca and not settings.slurm_rest_api.startswith("https:"):
            raise ValueError(
                f"the cluster {name} does not use https, so move `slurmCaFile` into the entries "
                "that use https"
            )
        try:
            settings._check_slurm_settings()
        except ValueError as error:
            raise ValueError(f"for the cluster {name}, {error}") from None
        return settings

    @property
    def _selector(self) -> tuple[Requirement, ...]:
        return read_selector(self.managed_namespace_selector or {})

    @property
    def warnings(self) -> list[str]:
        return self._webhook_warnings() + [
            f"tenants.{each.pattern}.clusters has no effect, since clusters is not set"
            for each in read_tenants(self.tenants).tenants
            if each.clusters is not None and not self.policy.clusters
        ]

    @property
    def _creator_namespaces(self) -> tuple[str, ...]:
        tenants = (
            t for each in self.by_cluster.values() for t in read_tenants(each.tenants).tenants
        )
        return tuple(sorted({each.pattern for each in tenants if each.creators}))

    def _webhook_warnings(self) -> list[str]:
        if self._creator_namespaces and not self.webhook_address:
            return ["no pod can start in a tenant that has creators, since the webhook is off"]
        if (self.managed_namespaces or self._selector) and not self.webhook_address:
            return ["the managedNamespace settings have no effect, since the webhook is off"]
        if self.managed_namespaces and self._selector:
            return ["managedNamespaces has no effect, since managedNamespaceSelector is set"]
        return []

    @property
    def webhook(self) -> Webhook | None:
        if self.webhook_address is None:
            return None
        listed = Requirement("kubernetes.io/metadata.name", "In", self.managed_namespaces)
        return Webhook(
            address=self.webhook_address,
            name=self.webhook_name,
            namespace=self.lease_namespace,
            secret=self.webhook_secret or self.webhook_name,
            url=self.webhook_url,
            managed=self._selector or ((listed,) if listed.values else ()),
            creator_namespaces=self._creator_namespaces,
            creator_operators=self.creator_operators,
        )

    @property
    def mirror(self) -> MirrorPolicy | None:
        clusters = {
            name: MirroredCluster(read_tenants(each.tenants), each.mirror_namespace)
            for name, each in self.by_cluster.items()
            if each.mirror_jobs
        }
        if not clusters:
            return None
        return MirrorPolicy(
            instance=self.policy.instance,
            clusters=clusters,
            max_jobs=self.mirror_max_jobs,
            ended_seconds=self.mirror_ended_seconds,
            rate=self.mirror_requests_per_second,
            list_share=self.mirror_list_share,
        )

    @property
    def policy(self) -> Policy:
        return Policy(
            instance=self.instance_name or self.scheduler_name[0],
            scheduler_names=self.scheduler_name,
            cluster=self._cluster,
            clusters=self._cluster_names or (*read_clusters(self.clusters),),
            failover=self.failover_seconds,
            partition=self.partition,
            allowed_partitions=self.allowed_partitions,
            exclusive=self.exclusive,
            mcs_label=self.mcs_label,
            default_memory_mib=self.default_memory,
            taint_effect=self.taint_effect,
            gang_hold=self.gang_hold_seconds,
            pool_idle=self.pool_idle_seconds,
            pool_max_age=self.pool_max_age_seconds,
            shrink_gangs=self.shrink_gangs,
            restart_gangs=self.restart_gangs,
            record_outcomes=self.record_outcomes,
            heterogeneous_jobs=self.heterogeneous_jobs,
            foreign_pod_jobs=self.foreign_pod_jobs,
            gres=GresTable.of(self.gres, read_profiles(self.device_profiles), self.device_order),
            drain_nodes=self.drain_nodes,
            node_settle=self.node_settle_seconds,
            topology_labels=self.topology_labels,
            dead_node=self.dead_node_seconds,
            breaker_jobs=self.brake_jobs,
            max_job_records=self.max_job_records,
            take_over=self.take_over,
            precedence=self.annotation_precedence,
            tenancy=read_tenants(self.tenants),
        )


@functools.cache
def _adapter(field: str) -> TypeAdapter[Any]:
    return TypeAdapter(Settings.model_fields[field].rebuild_annotation())


def problem_of(error: Mapping[str, Any]) -> str:
    """What one of pydantic's errors says to do."""
    if error["type"] == "float_parsing":
        return "write a number, with no unit"
    return str(error["msg"]).removeprefix("Value error, ").replace("Input should", "it should")
