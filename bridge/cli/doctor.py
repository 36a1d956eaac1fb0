"""`slurm-bridge doctor`."""

import sys

import click

from bridge.cli import to_json
from bridge.cli.shared import FAILED, Usual, usual_options


@click.command(short_help="Check each link of an installation, and name the mend.")
@click.option("--smoke", is_flag=True, help="Also take a test pod all the way.")
@click.option("--image", default="busybox:stable", show_default=True, help="For the test pod.")
@click.option(
    "--timeout", type=click.IntRange(1, 86400), default=120, show_default=True, metavar="SECONDS",
    help="For the test pod.",
)  # fmt: skip
@click.option("--service-account", metavar="NAMESPACE:NAME", help="Check its rights, not yours.")
@usual_options(everywhere=False)
def doctor(
    usual: Usual, image: str, timeout: int, service_account: str | None, *, smoke: bool
) -> None:
    """Check each link of an installation, and name the mend.

    Give it the bridge's settings and token. It exits with 1 if a check says FAIL.

    \b
    Examples:
      slurm-bridge doctor --config bridge.yaml
      slurm-bridge doctor --config bridge.yaml --smoke -n team
    """
    if service_account and service_account.count(":") != 1:
        raise click.UsageError("--service-account is NAMESPACE:NAME.")
    from bridge.cli.output import paragraph, show_items
    from bridge.doctor.finding import Finding
    from bridge.doctor.rounds import Rounds

    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not usual.as_json:
            paragraph(finding.text, lead := f"{finding.status:<6}{finding.check:<15}")
            if finding.mend:
                paragraph(finding.mend, "Mend: ".rjust(len(lead)))

    usual.run(
        lambda access: Rounds(
            access=access,
            account=service_account,
            smoke_image=image if smoke else None,
            smoke_seconds=timeout,
            report=report,
        ).run(),
        checking=True,
    )
    if usual.as_json:
        show_items(map(to_json.doctor_item, findings))
    sys.exit(FAILED if any(each.status == "FAIL" for each in findings) else 0)
