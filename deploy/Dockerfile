# From the repository's root: docker build -f deploy/Dockerfile -t kcm .
FROM python:3.13-slim AS build
COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY pyinformer /src/pyinformer
COPY controllers /src/controllers
COPY cmd /src/cmd
RUN pip install --no-cache-dir --constraint /src/constraints.txt /src \
    && ln -s kcm /usr/local/bin/kube-controller-manager \
    && mkdir /image \
    && cp -a --parents /lib* /usr/lib* /usr/local /etc/ssl /etc/ld.so.cache /image \
    && mkdir -m 1777 /image/tmp

# Python and the libraries that it links, and none of the system's programs: there is no shell.
FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin LANG=C.UTF-8
ENTRYPOINT ["kcm"]
