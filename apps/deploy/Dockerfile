# An image for workers and for a standing coordinator, on top of whatever your jobs need.
#
#   tools/bundle && cp "$(command -v kubectl)" build/
#   docker build -f apps/deploy/Dockerfile --build-arg BASE=python:3.12-slim -t troupe build
ARG BASE=debian:12-slim
FROM ${BASE}
ADD troupe-bundle.tar.gz /opt/
# Only a coordinator needs it.
COPY kubectl /usr/local/bin/
RUN ln -s /opt/troupe/bin/troupe /usr/local/bin/troupe
ENTRYPOINT ["troupe"]
