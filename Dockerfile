# `--build-arg AGENT=qwen` adds Node, Qwen Code, git and bubblewrap. See docs/deployment.md.
ARG AGENT=none

FROM python:3.11-slim-bookworm AS build
WORKDIR /usr/local/src/dingbridge
COPY pyproject.toml constraints.txt README.md ./
COPY adapters adapters
COPY bridge bridge
COPY daemon_client daemon_client
RUN python3 -m venv /opt/dingbridge \
    && /opt/dingbridge/bin/pip install --no-cache-dir --disable-pip-version-check -c constraints.txt ".[postgres]"

FROM node:22-bookworm-slim AS qwen
RUN npm install --global --prefix /opt/qwen --ignore-scripts --no-audit --no-fund @qwen-code/qwen-code@0.24.4

FROM python:3.11-slim-bookworm AS with-none
RUN useradd --uid 10001 --user-group --create-home dingbridge \
    && install -d -o dingbridge -g dingbridge -m 700 /var/lib/dingbridge \
    && install -d -o dingbridge -g dingbridge /srv/workspace
COPY --from=build /opt/dingbridge /opt/dingbridge
ENV PATH=/opt/dingbridge/bin:$PATH
ENV DINGBRIDGE_CONFIG=/etc/dingbridge/config.toml

FROM with-none AS with-qwen
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git
COPY --from=qwen /usr/local/bin/node /usr/local/bin/node
COPY --from=qwen /opt/qwen /opt/qwen
ENV PATH=/opt/qwen/bin:$PATH

FROM with-${AGENT}
USER 10001:10001
WORKDIR /srv/workspace
VOLUME /var/lib/dingbridge
EXPOSE 8765
HEALTHCHECK --interval=30s --timeout=10s --start-period=30s CMD ["dingbridge", "channel", "status"]
ENTRYPOINT ["dingbridge"]
CMD ["run"]
