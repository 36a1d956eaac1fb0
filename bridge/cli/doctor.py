"""`slurm-bridge doctor`."""

import sys

import click

from bridge.cli import to_json
from bridge.cli.shared import FAILED, CommonOptions, common_options


@click.command(short_help="Check an installation, and say how to fix each problem.")
@click.option("--smoke", is_flag=True, help="Also schedule and run a test pod.")
@click.option("--image", default="busybox:stable", show_default=True, help="The test pod's image.")
@click.option(
    "--timeout", type=click.IntRange(1, 86400), default=120, show_default=True, metavar="SECONDS",
    help="How long to wait for the test pod.",
)  # fmt: skip
@click.option(
    "--service-account",
    metavar="NAMESPACE:NAME",
    help="Check this service account's permissions instead of yours.",
)
@common_options(all_namespaces=False)
def doctor(
    common: CommonOptions, image: str, timeout: int, service_account: str | None, *, smoke: bool
) -> None:
    """Check an installation, and say how to fix each problem.

    Give it the bridge's settings and token. It exits with 1 if a check says FAIL. With several
    clusters, it checks each one, and --smoke runs a pod in each.

    \b
    Examples:
      slurm-bridge doctor --config bridge.yaml
      slurm-bridge doctor --config bridge.yaml --smoke -n team
    """
    if service_account and service_account.count(":") != 1:
        raise click.UsageError("Write --service-account as NAMESPACE:NAME.")
    from bridge.cli.output import paragraph, show_items
    from bridge.doctor.checks import CheckRunner
    from bridge.doctor.finding import Finding

    findings: list[Finding] = []

    def report(finding: Finding) -> None:
        findings.append(finding)
        if not common.as_json:
            text = f"{finding.cluster}: {finding.text}" if finding.cluster else finding.text
            paragraph(text, prefix := f"{finding.status:<6}{finding.check:<15}")
            if finding.fix:
                paragraph(finding.fix, "Fix: ".rjust(len(prefix)))

    common.run(
        lambda access: CheckRunner(
            access=access,
            account=service_account,
            smoke_image=image if smoke else None,
            smoke_seconds=timeout,
            report=report,
        ).run(),
        requires_slurm=True,
    )
    if common.as_json:
        show_items(map(to_json.doctor_item, findings))
    sys.exit(FAILED if any(each.status == "FAIL" for each in findings) else 0)
