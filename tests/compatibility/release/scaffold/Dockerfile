FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
# pyinformer is in no package index. Given its wheel in the same command, pip does not look for it.
RUN pip install --no-cache-dir --prefix=/install ./pyinformer-*.whl .

FROM python:3.13-slim
COPY --from=build /install /usr/local
USER 65532
CMD ["pyinformer", "run", "my_operator"]
