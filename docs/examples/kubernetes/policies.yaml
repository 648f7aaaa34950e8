apiVersion: v1
kind: ConfigMap
metadata:
  name: certificates-policies
data:
  paceline.toml: |
    timeout = "1m"

    [backoff]
    policy = "exponential"
    settings = { base = "5s", max = "30m" }

    [quota.orders]
    policy = "rate"
    settings = { overall = { every = "36s", burst = 300 } }
