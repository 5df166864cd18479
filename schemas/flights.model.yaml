# Apply with `regcheck register schemas/`. Relative paths start from this folder.
name: flights
reference: ../regcheck/demo/flights.parquet
formula: air_time ~ distance + origin
key: flight_id
period: date
schema: flights.schema.yaml

source:
  glob: ../incoming/*.csv
  settle: 10s
  expect_every: 26h
schedule:
  cron: "*/5 * * * *"
  timezone: America/New_York
owners: [flight data team]
# Without channels, alerts go to REGCHECK_ALERT_URL if that is set.
# channels:
#   - {url: "env:FLIGHTS_PAGER_URL", severity: critical}
