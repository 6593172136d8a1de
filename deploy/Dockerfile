# From the repository's root: docker build -f deploy/Dockerfile -t kcm .
FROM python:3.13-slim AS build
# The base image has no bytecode, and on a read-only root every start would compile it again.
RUN python -m compileall -q /usr/local/lib
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY pyinformer /src/pyinformer
COPY controllers /src/controllers
COPY cmd /src/cmd
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && ln -s kcm /usr/local/bin/kube-controller-manager \
    && mkdir /image \
    && cp -a --parents /lib* /usr/lib* /usr/local /usr/share/zoneinfo \
        /usr/share/ca-certificates /etc/ssl /etc/ld.so.cache /etc/nsswitch.conf /image \
    && mkdir -m 1777 /image/tmp

# Python, the system's libraries, time zones and CAs, without /bin or /usr/bin: there is no shell.
FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin LANG=C.UTF-8
ENTRYPOINT ["kcm"]
