apiVersion: example.com/v1
kind: Database
metadata:
  name: $name
  namespace: shop
  labels: {team: shop, tier: storage}
spec:
  engine: postgres
  version: "16"
  instances: 3
  storage: {size: 20Gi, class: fast}
  parameters: {max_connections: "200", shared_buffers: 512MB, work_mem: 8MB}
  backup: {schedule: "0 3 * * *", keepDays: 14}
