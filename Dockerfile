FROM node:26-slim AS node

FROM python:3.15-slim AS build
# Node.js builds the web UI, and requires libatomic.
RUN apt-get update && apt-get install -y --no-install-recommends libatomic1
COPY --from=node /usr/local /opt/node
ENV PATH=$PATH:/opt/node/bin
RUN python -m venv /opt/dagwatch
COPY . /source
# EXTRAS="[snowflake,bigquery]" installs the client libraries for those warehouses.
ARG EXTRAS=""
RUN /opt/dagwatch/bin/pip install --no-cache-dir --constraint /source/constraints.txt "/source${EXTRAS}"

FROM python:3.15-slim
RUN useradd --uid 8700 --no-create-home dagwatch && install -d -o dagwatch -m 700 /data
COPY --from=build /opt/dagwatch /opt/dagwatch
ENV PATH=/opt/dagwatch/bin:$PATH DAGWATCH_HOME=/data
USER 8700
VOLUME /data
EXPOSE 8700
HEALTHCHECK CMD ["python", "-c", "import urllib.request as web; web.urlopen('http://127.0.0.1:8700/healthz')"]
ENTRYPOINT ["dagwatch"]
CMD ["serve", "--host", "0.0.0.0"]
