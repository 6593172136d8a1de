# The recipe of `make image`, for where a container engine does the building.
# From the repository's root: docker build -f deploy/Dockerfile -t localhost/kcm .
FROM python:3.13-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY pyinformer pyinformer
COPY controllers controllers
COPY cmd cmd
COPY tools tools
RUN pip install --constraint constraints.txt '.[testing]' && python -m tools.image --root /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/local/bin LANG=C.UTF-8
ENTRYPOINT ["kcm"]
