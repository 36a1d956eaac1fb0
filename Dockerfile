# Any image with Python 3.11 or later and pip.
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
WORKDIR /src
COPY requirements.txt pyproject.toml README.md LICENSE ./
COPY bridge bridge
# As constraints, the pins bring in only what the scheduler needs to run.
RUN python3 -m venv --without-pip /opt/slurm-bridge \
    && python3 -m pip --python /opt/slurm-bridge/bin/python install \
        --no-cache-dir --only-binary :all: --constraint requirements.txt .

FROM ${BASE}
COPY --from=build /opt/slurm-bridge /opt/slurm-bridge
# Python's images come with no compiled standard library, and the bridge's root is read-only.
RUN /opt/slurm-bridge/bin/python -c "import bridge.app, bridge.cli"
ENV PATH=/opt/slurm-bridge/bin:$PATH PYTHONDONTWRITEBYTECODE=1
USER 65532:65532
EXPOSE 8080 9443
ENTRYPOINT ["slurm-bridge"]
CMD ["run"]
