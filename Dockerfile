FROM python:3.12-slim

COPY pyproject.toml constraints.txt README.md /source/
COPY config /source/config
COPY stream /source/stream
COPY workers /source/workers
RUN pip install --no-cache-dir -c /source/constraints.txt /source \
    && rm -r /source \
    && useradd --create-home --uid 10001 bayestream \
    && install -d -o bayestream /home/bayestream/.cache

USER bayestream
WORKDIR /home/bayestream
ENTRYPOINT ["bayestream"]
CMD ["--help"]
