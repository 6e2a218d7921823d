# Set POSTGRES_PASSWORD and DAGWATCH_SECRET_KEY in .env before starting. See docs/deployment.md.
services:
  dagwatch:
    build: .
    environment:
      DAGWATCH_DATABASE_URL: postgresql://dagwatch:${POSTGRES_PASSWORD:?Set it in .env}@postgres/dagwatch
      DAGWATCH_SECRET_KEY: ${DAGWATCH_SECRET_KEY:?Set it in .env}
      DAGWATCH_PUBLIC_URL: ${DAGWATCH_PUBLIC_URL:-http://127.0.0.1:8700}
      DAGWATCH_RETENTION_DAYS: ${DAGWATCH_RETENTION_DAYS:-}
      FORWARDED_ALLOW_IPS: ${FORWARDED_ALLOW_IPS:-127.0.0.1}
    ports:
      - 127.0.0.1:8700:8700
    depends_on:
      postgres:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 20s

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: dagwatch
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, dagwatch]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  postgres:
