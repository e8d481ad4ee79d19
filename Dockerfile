FROM python:3.13-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/tracejudge \
    && /opt/tracejudge/bin/pip install --no-cache-dir --constraint constraints.txt '.[azure,bedrock,vertex]'

FROM python:3.13-slim
COPY --from=build /opt/tracejudge /opt/tracejudge
RUN useradd --uid 10001 --create-home tracejudge
ENV PATH=/opt/tracejudge/bin:$PATH
USER 10001
WORKDIR /home/tracejudge
EXPOSE 4317 4318 8318
ENTRYPOINT ["tracejudge"]
CMD ["serve"]
