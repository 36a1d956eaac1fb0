"""Device profiles, which map devices to a GRES by a CEL selector, as SchedMD's bridge does."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class DeviceProfile:
    name: str
    driver: str
    selector: str
    target: str  # as in the GRES table
    built_in: bool = False

    @property
    def device_class(self) -> str:
        """The name under which its devices are counted. No DeviceClass can have it."""
        return f"profile/{self.name}"


BUILT_IN = (
    DeviceProfile(
        "dranet-rdma",
        "dra.net",
        "device.driver == 'dra.net' && has(device.attributes['dra.net'].pciAddress) && "
        "has(device.attributes['dra.net'].rdma) && device.attributes['dra.net'].rdma == true",
        "nic:dranet-rdma",
        built_in=True,
    ),
)
