"""The registry, runs, the audit queue and the alert outbox. Nothing here deletes a row."""
