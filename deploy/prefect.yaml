# Deployments for a process work pool. Run `prefect deploy` from the site's folder, which holds
# flows/ and schemas/; deploy/start setup does that.
name: regcheck

pull:
  - prefect.deployments.steps.set_working_directory:
      directory: "{{ $REGCHECK_SITE }}"

deployments:
  - name: all-models
    entrypoint: flows/scheduled_monitor.py:scheduled_monitor
    work_pool: {name: regcheck}
    # Each model also gets a deployment with its own schedule. This one catches up on all of them.
    schedules:
      - {cron: "0 * * * *", timezone: UTC}

  - name: daily
    entrypoint: flows/stewards_digest.py:stewards_digest
    work_pool: {name: regcheck}
    schedules:
      - {cron: "0 7 * * *", timezone: UTC}

  - name: on-demand
    entrypoint: flows/gated_load.py:gated_load
    work_pool: {name: regcheck}
