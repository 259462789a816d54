ARG BASE_IMAGE=python:3.15-slim-trixie
FROM ${BASE_IMAGE}

# containers/install.sh explains these.
ARG TORCH=cpu
ARG TEMPLATES=yes
ARG WHEELS=

ENV TEMPLATEFLOW_HOME=/opt/templateflow
COPY . /opt/source
RUN sh /opt/source/containers/install.sh && rm -r /opt/source

LABEL org.opencontainers.image.title=bids_manifold org.opencontainers.image.licenses=Apache-2.0
USER 1000:1000
ENTRYPOINT ["/opt/bids_manifold/start"]
