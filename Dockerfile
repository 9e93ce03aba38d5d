FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1 TIKTOKEN_CACHE_DIR=/opt/tiktoken

COPY pyproject.toml README.md /src/
COPY workmem_dist /src/workmem_dist
RUN pip install --no-cache-dir "/src[dashboard,postgres]"

# Fetched now, so that a container counts tokens without reaching the internet.
RUN python -c "import tiktoken; tiktoken.get_encoding('o200k_base')"

RUN useradd --uid 10001 --create-home workmem
COPY --chown=10001 examples /app/examples
WORKDIR /app
USER 10001

CMD ["workmem", "--help"]
